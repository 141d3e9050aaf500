//! Keeps requests to addresses that customers choose out of private networks.

use std::error::Error;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use onceward::{DeliveryError, Failure};
use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

/// The blocks that IANA does not list as reachable from everywhere, with multicast and what is reserved.
const PRIVATE_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure serves its hosts' own services at this one public address.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !PRIVATE_V4.iter().any(|(block, bits)| {
            (address.to_bits() ^ u32::from_be_bytes(*block)).leading_zeros() >= *bits
        }),
        IpAddr::V6(address) => match address.segments() {
            // A gateway turns these into the IPv4 address in their last bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into())
            }
            // Tunnels, protocols' own addresses, and examples.
            [0x2001, ..0x200 | 0xdb8, ..] | [0x2002, ..] | [0x3fff, ..0x1000, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

/// Lets through public addresses, and those that the application allows.
#[derive(Clone)]
pub(super) struct Guard {
    pub(super) allows: Arc<dyn Fn(IpAddr) -> bool + Send + Sync>,
    /// `None` is the system's.
    pub(super) resolver: Option<Arc<dyn Resolve>>,
}

impl Guard {
    fn admits(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        is_public(address) || (self.allows)(address)
    }

    /// The client asks no resolver about a host that is an address. The URL's parser has by now
    /// turned every other way of writing one into the usual form.
    pub(super) fn check_literal(&self, url: &Url) -> Result<(), PrivateAddress> {
        let host = url.host_str().unwrap_or_default();
        let v6 = || host.trim_matches(['[', ']']).parse::<Ipv6Addr>().map(IpAddr::from);
        match host.parse().or_else(|_| v6()) {
            Ok(address) if !self.admits(address) => Err(PrivateAddress(address)),
            _ => Ok(()),
        }
    }
}

/// The client connects to the very addresses that were checked, so a name cannot change in between.
impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let found: Vec<_> = match &guard.resolver {
                Some(resolver) => resolver.resolve(name).await?.collect(),
                None => tokio::net::lookup_host((name.as_str(), 0)).await?.collect(),
            };
            let (admitted, refused): (Vec<_>, Vec<_>) =
                found.into_iter().partition(|address| guard.admits(address.ip()));
            match refused.first() {
                Some(address) if admitted.is_empty() => Err(PrivateAddress(address.ip()).into()),
                _ => Ok(Box::new(admitted.into_iter()) as Addrs),
            }
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PrivateAddress(IpAddr);

impl PrivateAddress {
    pub(super) fn behind(error: &(dyn Error + 'static)) -> Option<Self> {
        std::iter::successors(Some(error), |it| (*it).source())
            .find_map(|it| it.downcast_ref().copied())
    }

    /// It is retried, since the customer may correct the address.
    pub(super) fn failure(self) -> DeliveryError {
        DeliveryError::retry(Failure::rejected("private_address").with_detail(self))
    }
}

impl fmt::Display for PrivateAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the endpoint is at {}, which is not a public address", self.0)
    }
}

impl Error for PrivateAddress {}

#[cfg(test)]
mod tests {
    use super::*;

    /// It only parses, and opens no connection.
    fn is_refused(host: &str) -> bool {
        let guard = Guard { allows: Arc::new(|_| false), resolver: None };
        guard.check_literal(&format!("http://{host}/").parse().unwrap()).is_err()
    }

    #[test]
    fn an_address_that_is_not_public_is_refused_however_it_is_written() {
        let hosts = "0.0.0.0 0 10.255.0.1 100.127.0.1 127.1 0x7f.1 0177.0.0.1 2130706433 １２７.0.0.1 \
            127.0.0.1. a@127.0.0.1:80 169.254.0.9 172.31.0.1 192.168.1.1 198.19.0.1 224.0.0.1 \
            255.255.255.255 [::] [::1] [::10.0.0.1] [::ffff:10.0.0.1] [64:ff9b::10.0.0.1] \
            [64:ff9b:1::1] [2002:a00:1::] [2001::1] [2001:db8::1] [fc00::1] [fe80::1] [ff02::1]";
        for host in hosts.split_whitespace() {
            assert!(is_refused(host), "{host}");
        }
    }

    #[test]
    fn the_addresses_beside_those_are_public() {
        let hosts = "9.255.255.255 11.0.0.0 100.128.0.0 172.15.0.1 172.32.0.0 198.20.0.0 223.1.1.1 \
            [::ffff:11.0.0.0] [64:ff9b::11.0.0.0] [2001:200::1] [2a00::1]";
        for host in hosts.split_whitespace() {
            assert!(!is_refused(host), "{host}");
        }
    }
}
