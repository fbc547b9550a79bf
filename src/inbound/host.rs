//! Tells a request that is meant for this machine from one that a foreign web page has a browser send to it.

use crate::socket::without_brackets;
use http::uri::Authority;
use std::net::IpAddr;

/// Any web site can point a name of its own at 127.0.0.1, but the browser then sends that name.
pub fn names_loopback(host_and_port: &[u8]) -> bool {
    Authority::try_from(host_and_port).is_ok_and(|authority| {
        let name = without_brackets(authority.host());
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_hosts_are_local() {
        for host in ["localhost", "LOCALHOST:9464", "127.0.0.1:9464", "127.8.0.1", "[::1]:9464", "[::ffff:127.0.0.1]"] {
            assert!(names_loopback(host.as_bytes()), "{host}");
        }
        for host in ["", "example.com", "localhost.example.com", "127.0.0.1.example.com:9464", "0.0.0.0", "[::]"] {
            assert!(!names_loopback(host.as_bytes()), "{host}");
        }
    }
}
