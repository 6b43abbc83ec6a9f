//! Arithmetic on IP networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::Parameter::{Num, Text};
use super::{Arguments, Evaluated, Function, function, refuse};
use crate::hcl::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("cidrhost", &[Text, Num], host),
    function("cidrnetmask", &[Text], |a| {
        Ok(Network::parse(a.text(0))?.0.netmask().to_string().into())
    }),
    function("cidrsubnet", &[Text, Num, Num], subnet),
    function("cidrsubnets", &[Text], subnets).then(Num),
];

struct Network(IpNet);

impl Network {
    fn parse(text: &str) -> Evaluated<Self> {
        text.parse()
            .map(Self)
            .or_else(|_| refuse(format!("{text:?} is not a network such as `10.0.0.0/8`")))
    }

    /// The largest offset of an address in it, when its prefix is `extra` bits longer.
    fn last_offset(&self, extra: usize) -> Evaluated<u128> {
        match usize::from(self.0.max_prefix_len() - self.0.prefix_len()).checked_sub(extra) {
            Some(free) => Ok(u128::MAX.checked_shr(128 - free as u32).unwrap_or(0)),
            None => refuse(format!("the prefix of {} cannot grow by {extra} bits", self.0)),
        }
    }

    fn address(&self, offset: Option<u128>) -> Evaluated<IpAddr> {
        let last = self.last_offset(0)?;
        match (self.0.network(), offset.filter(|offset| *offset <= last)) {
            (IpAddr::V4(base), Some(offset)) => {
                Ok(Ipv4Addr::from(base.to_bits() | offset as u32).into())
            }
            (IpAddr::V6(base), Some(offset)) => Ok(Ipv6Addr::from(base.to_bits() | offset).into()),
            (_, None) => refuse(format!("{} is too small for that", self.0)),
        }
    }

    fn subnet(&self, offset: Option<u128>, extra: usize) -> Evaluated {
        Ok(format!("{}/{}", self.address(offset)?, usize::from(self.0.prefix_len()) + extra).into())
    }
}

fn host(arguments: &Arguments) -> Evaluated {
    let (network, number) = (Network::parse(arguments.text(0))?, arguments[1].to_integer()?);
    let from_the_end =
        network.last_offset(0)?.checked_sub(u128::from(number.unsigned_abs()).wrapping_sub(1));
    Ok(network.address(u128::try_from(number).ok().or(from_the_end))?.to_string().into())
}

fn subnet(arguments: &Arguments) -> Evaluated {
    let (network, extra) = (Network::parse(arguments.text(0))?, arguments.count(1)?);
    let size = network.last_offset(extra)?.saturating_add(1);
    network.subnet(size.checked_mul(arguments.count(2)? as u128), extra)
}

/// Subnets one after another, each aligned to its own size.
fn subnets(arguments: &Arguments) -> Evaluated {
    let network = Network::parse(arguments.text(0))?;
    let mut free = Some(0u128);
    let next = |index| {
        let extra @ 1..=32 = arguments.count(index)? else {
            return refuse("a prefix grows by 1 to 32 bits");
        };
        let size = network.last_offset(extra)? + 1;
        let start = free.and_then(|free| free.checked_next_multiple_of(size));
        free = start.and_then(|start| start.checked_add(size));
        network.subnet(start, extra)
    };
    (1..arguments.len()).map(next).collect::<Evaluated<Vec<_>>>().map(Value::strings)
}
