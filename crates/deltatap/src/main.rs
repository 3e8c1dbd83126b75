fn main() -> std::process::ExitCode {
    deltatap::main(deltatap::Registry::default())
}
