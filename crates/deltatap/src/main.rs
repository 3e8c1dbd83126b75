//! The `deltatap` binary, with the built-in sources and sinks.

fn main() -> std::process::ExitCode {
    deltatap::main(deltatap::Registry::default())
}
