//! Runs a command on the stand-in driver.

use std::os::unix::process::CommandExt;
use std::process::ExitCode;

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let Some(program) = arguments.next() else {
        eprintln!("usage: with-stand-in COMMAND...");
        return ExitCode::from(2);
    };
    let error = varflow_stand_in::command(&program).args(arguments).exec();
    eprintln!("with-stand-in: cannot run {}: {error}", program.display());
    ExitCode::from(127)
}
