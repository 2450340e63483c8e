//! A tokio service that does its computing on the engine, awaits the answers, and cancels a request
//! that overruns its deadline.

use std::time::Duration;

use varflow::{BoxError, Group, Queue, ReadVar, current, reads};

const PARTS: u64 = 8;

/// Cancels a request whose task is dropped, for whatever reason.
struct Request(Group);

impl Drop for Request {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Counts the numbers below `limit` that none of the shared primes divides.
async fn sieve(
    engine: Queue<'static>,
    primes: ReadVar<Vec<u64>>,
    limit: u64,
) -> varflow::Result<usize> {
    let request = Request(engine.group());
    let push = engine.op("sieve").group(&request.0);
    let parts: Vec<_> = (0..PARTS).map(|_| engine.var(0)).collect();
    for (part, first) in parts.iter().zip(0..) {
        // A `try_` push never blocks the runtime: an overloaded engine turns the request away.
        push.clone().try_push((primes.read(), part.write()), move |(primes, part)| {
            let numbers =
                (first..limit).step_by(PARTS as usize).take_while(|_| !current::is_cancelled());
            *part = numbers.filter(|number| primes.iter().all(|prime| number % prime != 0)).count();
        })?;
    }
    let total = engine.var(0);
    push.try_push((reads(&parts), total.write()), |(parts, total)| *total = parts.iter().sum())?;
    total.into_inner_async().await
}

async fn serve() -> Result<(), BoxError> {
    // The naive engine would compute inside the push, and so block the runtime.
    let engine = varflow::ThreadedEngine::new()?;
    let primes = engine.var(vec![2, 3, 5]).read_only();

    let endless = sieve(engine.clone(), primes.clone(), u64::MAX);
    let overran = tokio::time::timeout(Duration::from_millis(50), endless);
    let ordinary = tokio::spawn(sieve(engine.clone(), primes, 3_000_000));
    assert!(overran.await.is_err());
    println!("the endless request was cancelled");

    let answer = ordinary.await??;
    assert_eq!(answer, 3_000_000 / 30 * 8);
    println!("the other was answered: {answer}");
    // A cancellation that was asked for is no error.
    Ok(engine.wait_all_async().await?)
}

fn main() -> Result<(), BoxError> {
    tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(serve())
}

#[test]
fn it_answers_one_request_and_cancels_another() {
    main().unwrap();
}
