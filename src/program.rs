//! Runs another program that hands out credentials.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const MAX_OUTPUT: usize = 1 << 20;

/// Runs `command`, and returns its exit status and standard output, which may be secret. It is killed at the deadline,
/// or when the future is dropped. `input` reaches it only if the caller has made its standard input a pipe.
pub(crate) async fn run(command: &mut Command, input: &[u8], deadline: Duration) -> io::Result<(ExitStatus, Vec<u8>)> {
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let talk = async {
        if let Some(mut stdin) = child.stdin.take() {
            // A program need not read its input.
            _ = stdin.write_all(input).await;
        }
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_OUTPUT as u64 + 1).read_to_end(&mut output).await?;
        }
        if output.len() > MAX_OUTPUT {
            return Err(io::Error::other("it printed more than 1 MiB"));
        }
        Ok((child.wait().await?, output))
    };
    let too_slow =
        |_| io::Error::new(io::ErrorKind::TimedOut, format!("it did not end within {} s", deadline.as_secs()));
    tokio::time::timeout(deadline, talk).await.map_err(too_slow)?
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
