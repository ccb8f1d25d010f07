//! The `tracemill` program. It is a library too, so that the Python package can install it.

fn main() -> std::process::ExitCode {
    tracemill_cli::run(std::env::args_os()).into()
}
