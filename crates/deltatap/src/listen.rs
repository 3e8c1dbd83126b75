//! The address that `run --listen` and `serve` listen on.

use std::{
    net::{Ipv4Addr, SocketAddr},
    str::FromStr,
};

/// A port alone means loopback, so that nothing is opened to the network by accident.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Address(pub(crate) SocketAddr);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(&text);
        let address = port.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
        address.map(Self).map_err(|_| "expected a port, or an IP address and a port, such as 9740 or 0.0.0.0:9740")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_given_address_leaves_loopback() {
        let parsed = |text: &str| text.parse().map(|Address(address)| address.to_string());
        for text in ["9740", ":9740", " 9740 ", "LocalHost:9740"] {
            assert_eq!(parsed(text).unwrap(), "127.0.0.1:9740");
        }
        for text in ["0.0.0.0:9740", "[::]:9740"] {
            assert_eq!(parsed(text).unwrap(), text);
        }
        for text in ["", ":", "70000", "0.0.0.0", "http://localhost:9740"] {
            assert!(parsed(text).is_err(), "{text}");
        }
    }
}
