use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::Duration;

use varflow::{NaiveEngine, Queue, ThreadedEngine};

use super::*;
use crate::array::{Array, DType};

fn on_each_engine(test: impl Fn(&Queue<'static>) -> Result<()>) {
    test(&NaiveEngine::new()).unwrap();
    for threads in [1, 3] {
        test(&ThreadedEngine::with_threads(threads).unwrap()).unwrap();
    }
}

fn vector(engine: &Queue<'static>, values: &[f32]) -> Tensor {
    Tensor::from_slice(engine, [values.len()], values).unwrap()
}

#[test]
fn signs_take_tensors_and_numbers() {
    on_each_engine(|engine| {
        let (a, b) = (vector(engine, &[1.0, 2.0]), vector(engine, &[4.0, 8.0]));
        assert_eq!(((&a + &b) * &a - &b / 2.0).to_vec::<f32>()?, [3.0, 16.0]);
        assert_eq!((1.0 - 8.0 / -&b).to_vec::<f32>()?, [3.0, 2.0]);
        let integers = Tensor::from_slice(engine, [2], &[7i64, -7])?;
        assert_eq!((&integers / 2.0).to_vec::<i64>()?, [3, -3]);
        assert!((&integers * 0.5).wait().unwrap_err().to_string().contains("0.5 with int64"));
        Ok(())
    });
}

#[test]
fn clones_share_storage_and_updates_keep_their_order() {
    on_each_engine(|engine| {
        let mut w = vector(engine, &[1.0, 2.0]);
        let (alias, before) = (w.clone(), w.copy()?);
        w -= &before * 0.5;
        w *= &alias;
        w += 1.0;
        assert_eq!(alias.to_vec::<f32>()?, [1.25, 2.0]);
        assert_eq!(before.to_vec::<f32>()?, [1.0, 2.0]);
        Ok(())
    });
}

#[test]
fn gradient_descent_converges() {
    on_each_engine(|engine| {
        let x = Tensor::normal(engine, [32, 2], 1)?;
        let target = Tensor::from_ndarray(engine, &ndarray::array![[2.0f32], [-3.0]])?;
        let (y, mut w) = (x.matmul(&target)?, Tensor::zeros(engine, [2, 1])?);
        for _ in 0..100 {
            w -= x.transpose()?.matmul(&(x.matmul(&w)? - &y))? * 0.01;
        }
        assert!((&w - &target).abs()?.max()?.item::<f32>()? < 1e-4);
        Ok(())
    });
}

#[test]
fn methods_give_their_shapes_at_once() {
    on_each_engine(|engine| {
        let x = Tensor::from_slice(engine, [2, 3], &[1f32, 5.0, 3.0, 6.0, 4.0, 2.0])?;
        let cases: [(Tensor, &[usize], &[f32]); 8] = [
            (x.sum_axis(0)?, &[3], &[7.0, 9.0, 5.0]),
            (x.mean_axis(-1)?, &[2], &[3.0, 4.0]),
            (x.argmax(1)?, &[2], &[1.0, 0.0]),
            (x.rows(1..9)?, &[1, 3], &[6.0, 4.0, 2.0]),
            (x.permute(&[1, 0])?.reshape(&[-1])?, &[6], &[1.0, 6.0, 5.0, 4.0, 3.0, 2.0]),
            (x.gather(&Tensor::full(engine, [], 1i32)?)?, &[3], &[6.0, 4.0, 2.0]),
            (Tensor::concat(&[&x, &x], 1)?.sum_axis(1)?, &[2], &[18.0, 24.0]),
            (x.mean()?, &[], &[3.5]),
        ];
        for (tensor, shape, values) in cases {
            assert_eq!(*tensor.known_type().unwrap().shape, *shape);
            assert_eq!(tensor.cast(DType::F32)?.to_vec::<f32>()?, values);
        }
        Ok(())
    });
}

#[test]
fn methods_refuse_bad_shapes_at_the_call() {
    on_each_engine(|engine| {
        let (a, b) = (vector(engine, &[1.0; 2]), vector(engine, &[1.0; 3]));
        assert_eq!(
            a.relu()?.try_add(&b).unwrap_err().to_string(),
            "Add: cannot broadcast [2] with [3]"
        );
        assert!(a.matmul(&b).is_err());
        assert!(Call::new("Nope").run(&[&a]).unwrap_err().to_string().contains("unknown operator"));
        assert!(Call::new("Split").arg("axis", 0).run_into(&[&a], &[&b, &b]).is_err());
        Ok(engine.wait_all()?)
    });
}

#[test]
fn signs_fail_their_result_and_name_the_call_site() {
    on_each_engine(|engine| {
        let (a, b) = (vector(engine, &[1.0; 2]), vector(engine, &[1.0; 3]));
        let (bad, line) = (&a + &b, line!());
        let message = (&bad * 2.0).relu()?.wait().unwrap_err().to_string();
        assert!(message.contains(&format!("{}:{line}", file!())), "{message}");
        assert!(message.contains("cannot broadcast"), "{message}");
        bad.assign(&a)?;
        assert_eq!(bad.to_vec::<f32>()?, [1.0; 2]);
        Ok(())
    });
}

#[test]
fn tensors_of_two_engines_do_not_mix() {
    let engines = [NaiveEngine::new(), NaiveEngine::new()];
    let [a, b] = engines.each_ref().map(|engine| vector(engine, &[1.0]));
    assert!(matches!(a.try_add(&b), Err(TensorError::Engine(_))));
    assert!((&a + &b).wait().is_err());
    assert!((2.0 * &b).engine().same_engine(&engines[1]));
}

#[test]
fn a_plain_push_makes_the_shape_unknown() {
    on_each_engine(|engine| {
        let (a, b) = (vector(engine, &[1.0; 2]), vector(engine, &[1.0; 3]));
        engine.push(a.var().write(), |blob| *blob = Array::full([3], 2f32).unwrap().into());
        assert_eq!(a.known_type(), None);
        assert_eq!(a.try_add(&b)?.to_vec::<f32>()?, [3.0; 3]);
        assert_eq!(a.shape()?, [3]);
        assert!(a.known_type().is_some());
        Ok(())
    });
}

#[test]
fn optimisers_update_in_place() {
    on_each_engine(|engine| {
        let [g, m, rate, w] = [2.0, 1.0, 0.5, 10.0].map(|value| vector(engine, &[value]));
        Call::new("MomentumSGDUpdate")
            .arg("momentum", 0.5)
            .run_into(&[&g, &m, &rate, &w], &[&g, &m, &w])?;
        assert_eq!((m.item::<f32>()?, w.item::<f32>()?), (1.5, 8.5));
        Ok(())
    });
}

#[test]
fn split_loops_give_the_same_bits_on_every_engine() {
    let results = parking_lot::Mutex::new(vec![]);
    on_each_engine(|engine| {
        let x = Tensor::uniform(engine, [7, 301, 67], (-1.0, 1.0), 5)?;
        let y = (&x * x.sum_axis(0)? + x.sum()?).tanh()?.permute(&[2, 0, 1])?.softmax()?;
        let z = Tensor::concat(&[&y, &y.exp()?], 1)?.mean_axis(2)?;
        results.lock().push([y.to_array()?, z.to_array()?]);
        Ok(())
    });
    assert!(results.lock().windows(2).all(|pair| pair[0] == pair[1]));
}

#[test]
fn pushing_ahead_is_bounded_in_bytes() {
    const STEPS: usize = 300;
    let engine = ThreadedEngine::with_threads(2).unwrap();
    let x = Tensor::full(&engine, [1 << 18], 1f32).unwrap();
    let mut total = x.copy().unwrap();
    let (release, gate) = mpsc::channel();
    engine.push(total.var().write(), move |_| gate.recv().unwrap());

    let pushed = AtomicUsize::new(0);
    let ahead = std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..STEPS {
                total += &x * 2.0;
                pushed.fetch_add(1, SeqCst);
            }
        });
        std::thread::sleep(Duration::from_millis(300));
        let ahead = pushed.load(SeqCst);
        release.send(()).unwrap();
        ahead
    });
    // Each blocked addition holds three arrays of 1 MiB.
    assert!(ahead <= 256 / 3, "{ahead} steps were pushed behind the blocked one");
    assert_eq!(total.max().unwrap().item::<f32>().unwrap(), (1 + 2 * STEPS) as f32);
}
