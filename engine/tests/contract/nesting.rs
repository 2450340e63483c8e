//! Operations with children.

use std::sync::mpsc::channel;
use std::thread;

use varflow::{Builder, ErrorKind, Sequence, Var};

use crate::harness::*;

#[test]
fn children_take_their_parents_place_in_the_order() {
    on_every_engine(|engine| {
        let log = engine.var(vec![0]);
        engine.push_nested(log.write(), |log, children| {
            let log = children.var(log);
            children.push(log.write(), |log| (thread::sleep(MOMENT), log.push(1)).1);
            children.push_nested(log.write(), |log, children| children.push((), |()| log.push(2)));
            children.push_async(log.write(), |mut completion| {
                completion.values().push(3);
                completion.complete(Ok(()));
            });
        });
        engine.push(log.write(), |log| log.push(4));
        assert_eq!((log.get().unwrap(), log.version()), (vec![0, 1, 2, 3, 4], 2));
    });
}

#[test]
fn disjoint_parts_run_at_once() {
    on_parallel(|engine| {
        let rows = engine.var(vec![0; engine.threads()]);
        engine.push_nested(rows.write(), |rows, children| {
            let gate = Gate::default();
            for (row, value) in rows.iter_mut().zip(0..) {
                let meet = gate.meet(children.threads());
                children.push(children.var(row).write(), move |row| (meet(), **row = value).1);
            }
        });
        assert_eq!(rows.get().unwrap(), Vec::from_iter(0..engine.threads()));
    });
}

fn count_down<'n>(left: Var<&'n mut u32>, children: Sequence<'n, '_>) {
    children.push(left.write(), |left| **left -= 1);
    children.then(left.clone().read(), move |value, children| {
        if **value > 0 {
            count_down(left, children);
        }
    });
}

fn descend(depth: &mut u32, children: Sequence<'_, '_>) {
    *depth -= 1;
    if *depth > 0 {
        let rest = *depth;
        children.push_nested(children.var(rest).write(), |rest, children| descend(rest, children));
    } else {
        children.fail("at the bottom");
    }
}

#[test]
fn long_loops_and_deep_nesting_need_no_stack() {
    on(EVERY, &Builder::new().stack_size(256 << 10), |engine| {
        let (left, depth) = (engine.var(50_000), engine.var(20_000));
        engine.push_nested(left.write(), |left, children| count_down(children.var(left), children));
        engine.push_nested(depth.write(), |depth, children| descend(depth, children));
        assert_eq!(left.get().unwrap(), 0);
        assert!(depth.get().unwrap_err().to_string().ends_with("at the bottom"));
    });
}

#[test]
fn a_parent_fails_with_its_earliest_child_and_no_failure_is_lost() {
    on_every_engine(|engine| {
        let (x, drops) = (engine.var(0), Drops::default());
        let token = drops.token();
        engine.op("before").push_fallible((), |()| Err("no".into()));
        engine.push_nested(x.write(), move |_, children| {
            let (first, second) = (children.var(token), children.var(()));
            children.push(first.write(), |_| thread::sleep(MOMENT));
            fail(&children, "first", &first);
            fail(&children, "second", &second);
            std::mem::forget(first);
        });
        engine.op("after").push_fallible((), |()| Err("no".into()));
        assert_eq!(blamed(engine.wait_all()), ["before", "first", "second", "after"]);
        assert_eq!((blamed(x.get()), drops.count()), (vec!["first".into()], 1));
    });
}

#[test]
fn a_panicking_parent_still_waits_for_its_children() {
    on_every_engine(|engine| {
        let x = engine.var(0);
        engine.op("parent").push_nested(x.write(), |x, children| {
            children.push((), |()| (thread::sleep(MOMENT), *x = 1).1);
            panic_quietly("no");
        });
        assert_eq!(blamed(x.get()), ["parent"]);
        x.clear_failure();
        assert_eq!(x.get().unwrap(), 1);
    });
}

#[test]
fn children_can_fail_single_outputs_of_a_tolerant_parent() {
    on_every_engine(|engine| {
        let (good, bad) = (engine.var(0), engine.var(0));
        engine.push_nested((good.try_write(), bad.try_write()), |(mut good, bad), children| {
            children.push((), move |()| *good.write() = 1);
            children.op("child").push(children.var(bad).write(), |bad| _ = bad.fail("no"));
        });
        assert_eq!((good.get().unwrap(), blamed(bad.get())), (1, vec!["child".into()]));
    });
}

#[test]
fn variables_stay_on_their_side_of_a_sequence() {
    on_every_engine(|engine| {
        let (outer, (sender, receiver)) = (engine.var(0), channel());
        let captured = outer.clone();
        engine.push_nested((), move |(), children| {
            let refused = children.try_push(captured.write(), |_| {}).unwrap_err();
            assert_eq!(refused.error.kind(), ErrorKind::Foreign);
            let inner = children.var(0);
            assert_eq!(
                pollster::block_on(inner.get_async()).unwrap_err().kind(),
                ErrorKind::Foreign
            );
            sender.send(inner).unwrap();
        });
        engine.wait_all().unwrap();
        let escaped = receiver.recv().unwrap();
        assert_eq!(escaped.get().unwrap_err().kind(), ErrorKind::Ended);
        assert_eq!(
            engine.try_push(escaped.read(), |_| {}).unwrap_err().error.kind(),
            ErrorKind::Foreign
        );
    });
}
