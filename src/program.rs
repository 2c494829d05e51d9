//! Runs another program, with bounds on its time and output.

use std::io;
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

/// For a program that hands out credentials.
const CREDENTIALS_MIB: usize = 1;

/// Runs `command`, whose standard output may be secret. It is killed at the deadline, or when the future is dropped.
/// Its standard input gets `input`, and its standard error is read, only if the caller has made them pipes.
pub(crate) async fn run(command: &mut Command, input: &[u8], deadline: Duration) -> io::Result<Output> {
    run_with_limit(command, input, deadline, CREDENTIALS_MIB).await
}

pub(crate) async fn run_with_limit(
    command: &mut Command,
    input: &[u8],
    deadline: Duration,
    mebibytes: usize,
) -> io::Result<Output> {
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let exchange = async {
        if let Some(mut stdin) = child.stdin.take() {
            // A program need not read its input.
            _ = stdin.write_all(input).await;
        }
        let (stdout, stderr) =
            tokio::try_join!(read(child.stdout.take(), mebibytes), read(child.stderr.take(), mebibytes))?;
        Ok(Output { status: child.wait().await?, stdout, stderr })
    };
    let too_slow =
        |_| io::Error::new(io::ErrorKind::TimedOut, format!("it did not end within {} s", deadline.as_secs()));
    tokio::time::timeout(deadline, exchange).await.map_err(too_slow)?
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, mebibytes: usize) -> io::Result<Vec<u8>> {
    let (mut output, limit) = (Vec::new(), mebibytes << 20);
    if let Some(pipe) = pipe
        && pipe.take(limit as u64 + 1).read_to_end(&mut output).await? > limit
    {
        return Err(io::Error::other(format!("it printed more than {mebibytes} MiB")));
    }
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_program_that_never_ends_or_never_stops_printing_is_stopped() {
        let sleeping = run(Command::new("sleep").arg("100"), b"", Duration::from_millis(10)).await;
        assert_eq!(sleeping.unwrap_err().kind(), io::ErrorKind::TimedOut);
        let printing = run(&mut Command::new("yes"), b"", Duration::from_secs(100)).await;
        assert!(printing.unwrap_err().to_string().contains("1 MiB"));
    }
}
