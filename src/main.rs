//! The `channels` binary.

fn main() -> std::process::ExitCode {
    addon_channels::run_command_line()
}
