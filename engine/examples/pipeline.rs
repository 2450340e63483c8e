//! Counts words in many files. Reads happen on a thread outside the engine, and memory stays
//! bounded however far the loop pushes ahead, because the files take turns in a few buffers.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::sync::mpsc::channel;

use varflow::access::Overwrite;
use varflow::{BoxError, Completion};

const BUFFERS: usize = 4;

type Counts = HashMap<String, usize>;

fn count_words(paths: Vec<PathBuf>) -> varflow::Result<Counts> {
    let (requests, inbox) = channel::<(PathBuf, Completion<Overwrite<String>>)>();
    std::thread::spawn(move || {
        for (path, mut completion) in inbox {
            let text = completion.values();
            text.clear();
            let read = File::open(&path).and_then(|mut file| file.read_to_string(text));
            completion.complete(
                read.map(drop).map_err(|error| format!("{}: {error}", path.display()).into()),
            );
        }
    });

    let engine = varflow::default_engine()?;
    let slots: Vec<_> =
        (0..BUFFERS).map(|_| (engine.var(String::new()), engine.var(Counts::new()))).collect();
    let total = engine.var(Counts::new());
    for (path, (text, counts)) in paths.into_iter().zip(slots.iter().cycle()) {
        let requests = requests.clone();
        // It starts once the buffer's last file has been counted, and holds no worker meanwhile.
        engine
            .op("read")
            .push_async(text.overwrite(), move |completion| _ = requests.send((path, completion)));
        engine.push((text.read(), counts.overwrite()), |(text, counts)| {
            text.split_whitespace().for_each(|word| *counts.entry(word.into()).or_default() += 1);
        });
        engine.push((counts.write(), total.write()), |(counts, total)| {
            counts.drain().for_each(|(word, count)| *total.entry(word).or_default() += count);
        });
    }
    total.into_inner()
}

fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let mut paths: Vec<_> =
        (0..200).map(|index| folder.path().join(format!("{index}.txt"))).collect();
    for (index, path) in paths.iter().enumerate() {
        fs::write(path, format!("every file{}\n", index % 10).repeat(1_000))?;
    }
    let counts = count_words(paths.clone())?;
    assert_eq!((counts.len(), counts["every"], counts["file7"]), (11, 200_000, 20_000));
    println!(
        "{} words in {} files, through {BUFFERS} buffers",
        counts.values().sum::<usize>(),
        paths.len()
    );

    paths.insert(100, folder.path().join("missing.txt"));
    let error = count_words(paths).expect_err("a file is missing");
    assert!(error.to_string().contains("missing.txt"));
    println!("with a file missing: {error}");
    Ok(())
}

#[test]
fn it_counts_or_names_the_missing_file() {
    main().unwrap();
}
