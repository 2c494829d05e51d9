//! An installer: waits for the API server, and applies the channels named on the command line until they are healthy.
//! It tells its progress, and retries what may pass.
//!
//!     cargo run --example installer -- s3://state/cluster/addons/bootstrap-channel.yaml

use std::time::Duration;

use addon_channels::{ApplyOptions, Channel, Engine, Error, Event, Kubeconfig};

const ATTEMPTS: u32 = 5;
const PATIENCE: Duration = Duration::from_secs(300);

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    let channels: Vec<_> = std::env::args().skip(1).map(Channel::url).collect();
    install(&channels).await.map_or_else(
        |error| {
            eprintln!("{error}");
            std::process::ExitCode::FAILURE
        },
        |()| std::process::ExitCode::SUCCESS,
    )
}

async fn install(channels: &[Channel]) -> Result<(), Error> {
    let engine = Engine::connect(&Kubeconfig::new()).await?.on_event(|event| {
        if let Event::ObjectFinished { addon, report, .. } = event {
            println!("{addon}: {} {}", report.object, report.action);
        }
    });
    engine.wait_for_server(PATIENCE).await?;
    let options = ApplyOptions::new().wait(PATIENCE);
    let mut attempt = 1;
    loop {
        match engine.apply(channels, &options).await.into_result() {
            Err(error) if error.is_retryable() && attempt < ATTEMPTS => eprintln!("trying again: {error}"),
            outcome => return outcome.map(drop),
        }
        tokio::time::sleep(Duration::from_secs(attempt.into())).await;
        attempt += 1;
    }
}
