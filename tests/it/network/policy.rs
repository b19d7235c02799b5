//! The rules alone. Nothing here opens a connection or resolves a name.

use std::net::{IpAddr, Ipv4Addr};

use faraday::config::NetworkMode;
use faraday::error::ErrorKind;
use faraday::network::{AddressClass, Policy, SCIENCE_HOSTS, Target, Verdict};
use proptest::prelude::*;

use crate::support::{assert_contains, read, repository, seeded};

fn policy(mode: NetworkMode, listed: &[&str]) -> Policy {
    Policy::new(mode, &listed.iter().map(|entry| entry.to_string()).collect::<Vec<_>>()).unwrap()
}

fn target(host: &str, port: u16) -> Target {
    Target::new(host, port).unwrap()
}

#[test]
fn addresses_fall_into_their_classes() {
    use AddressClass::*;
    let classes = [
        (Loopback, "127.0.0.1 127.255.0.9 0.0.0.0 ::1 ::"),
        (Private, "10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 fd00:ec2::254 fc00::1 fec0::1"),
        (LinkLocal, "169.254.169.254 168.63.129.16 fe80::1 febf::1"),
        (
            Reserved,
            "224.0.0.1 255.255.255.255 192.0.0.192 198.18.0.1 203.0.113.5 ff02::1 2001:db8::1 2001::1 64:ff9b:1::1",
        ),
        (Public, "8.8.8.8 172.15.255.255 172.32.0.0 100.128.0.0 193.62.193.80 2606:4700::1111 2001:630::1"),
    ];
    for (class, addresses) in classes {
        for address in addresses.split(' ') {
            assert_eq!(AddressClass::of(address.parse().unwrap()), class, "{address}");
        }
    }
}

#[test]
fn the_allowlist_goes_by_whole_names_and_ports() {
    let policy = policy(NetworkMode::Allowlist, &["Data.Example.org", "*.lab.example", " api.example:8443 ", "::1"]);
    for (host, port, verdict) in [
        ("data.example.org", 5000, Verdict::Listed),
        ("DATA.example.org.", 443, Verdict::Listed),
        ("x.data.example.org", 443, Verdict::Unlisted),
        ("data.example.org.other.example", 443, Verdict::Unlisted),
        ("a.b.lab.example", 443, Verdict::ByAddress),
        ("lab.example", 443, Verdict::Unlisted),
        ("otherlab.example", 443, Verdict::Unlisted),
        ("api.example", 8443, Verdict::Listed),
        ("api.example", 443, Verdict::Unlisted),
        ("[0:0:0:0:0:0:0:1]", 80, Verdict::Listed),
        ("rest.uniprot.org", 443, Verdict::ByAddress),
        ("rest.uniprot.org", 22, Verdict::Unlisted),
        ("8.8.8.8", 443, Verdict::Unlisted),
    ] {
        assert_eq!(policy.judge(&target(host, port)), verdict, "{host}:{port}");
    }
}

#[test]
fn each_mode_has_its_verdicts() {
    let hosts = ["listed.example", "www.ebi.ac.uk", "other.example"];
    let verdicts = |mode| hosts.map(|host| policy(mode, &["listed.example"]).judge(&target(host, 443)));
    assert_eq!(verdicts(NetworkMode::None), [Verdict::Off; 3]);
    assert_eq!(verdicts(NetworkMode::Allowlist), [Verdict::Listed, Verdict::ByAddress, Verdict::Unlisted]);
    for mode in [NetworkMode::Public, NetworkMode::Direct] {
        assert_eq!(verdicts(mode), [Verdict::Listed, Verdict::ByAddress, Verdict::ByAddress]);
    }
}

#[test]
fn an_address_that_is_not_public_must_itself_be_listed() {
    let policy = policy(NetworkMode::Public, &["*.example", "10.0.0.5:8000"]);
    let allows = |address: &str, port| policy.allows_address(&target("a.example", port), address.parse().unwrap());
    assert!(allows("8.8.8.8", 80) && allows("10.0.0.5", 8000) && allows("::ffff:10.0.0.5", 8000));
    assert!(!allows("10.0.0.5", 80) && !allows("10.0.0.6", 8000) && !allows("169.254.169.254", 80));
}

#[test]
fn other_spellings_of_an_address_are_that_address() {
    for spelling in ["2130706433", "0x7f.1", "0177.0.0.1", "127.1", "127.0.0.1.", "[::ffff:127.0.0.1]"] {
        assert_eq!(target(spelling, 80), target("127.0.0.1", 80), "{spelling}");
    }
}

#[test]
fn a_wrong_entry_is_a_usage_error_with_its_remedy() {
    for (entry, hint) in [
        ("https://example.org/data", "write the host alone: example.org"),
        ("*", "execution.network: public"),
        ("a.example, b.example", "one host an entry"),
        ("10.0.0.0/8", "one host an entry"),
        ("*example.org", "*.example.org"),
        (".example.org", "*.example.org"),
        ("example.org:99999", "example.org:8443"),
        ("", "one host an entry"),
    ] {
        let error = Policy::new(NetworkMode::Allowlist, &[entry.into()]).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Usage);
        assert_contains(&error.message, &format!("execution.allow_hosts: {entry:?}"));
        assert_contains(&error.hint.unwrap(), hint);
    }
}

#[test]
fn the_manual_names_every_host_that_is_open_by_default() {
    let manual = read(repository().join("docs/network.md"));
    SCIENCE_HOSTS.iter().for_each(|host| assert_contains(&manual, &format!("`{host}`")));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_embedded_address_has_the_class_of_the_one_inside(
        first in prop::sample::select(vec![0_u8, 8, 10, 100, 127, 169, 172, 192, 224]),
        rest: [u8; 3],
    ) {
        let inner = Ipv4Addr::new(first, rest[0], rest[1], rest[2]);
        let groups = format!("{:x}:{:x}", inner.to_bits() >> 16, inner.to_bits() & 0xffff);
        for form in ["::ffff:_", "::_", "::ffff:0:_", "64:ff9b::_", "2002:_::1", "2606:4700::5efe:_"] {
            let outer: IpAddr = form.replace('_', &groups).parse().unwrap();
            prop_assert_eq!(AddressClass::of(outer), AddressClass::of(inner.into()), "{}", outer);
        }
    }

    #[test]
    fn a_host_is_refused_or_has_one_harmless_spelling(text in "[a-cA-C0-9.:%@/ \\[\\]\\x00\\x1bé*-]{0,12}") {
        if let Ok(parsed) = Target::new(&text, 443) {
            prop_assert!(parsed.host().chars().all(|mark| matches!(mark, 'a'..='z' | '0'..='9' | '.' | '-' | '_' | ':' | '[' | ']')));
            prop_assert_eq!(Policy::new(NetworkMode::Allowlist, &[parsed.to_string()]).unwrap().judge(&parsed), Verdict::Listed);
        }
    }
}
