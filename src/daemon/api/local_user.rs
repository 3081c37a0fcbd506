//! Finds out which user of this machine is at the other end of a loopback connection.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// The kernel's lists of TCP sockets, in this process's network namespace.
const SOCKET_LISTS: [&str; 2] = ["/proc/self/net/tcp", "/proc/self/net/tcp6"];

/// Whether the socket at `client`, which is connected to `server`, belongs to root or to the daemon's own user.
pub(super) fn is_trusted(client: SocketAddr, server: SocketAddr) -> bool {
    let lists = SOCKET_LISTS.iter().filter_map(|path| std::fs::read_to_string(path).ok());
    let owner = lists.into_iter().find_map(|list| list.lines().find_map(|line| owner(line, client, server)));
    owner.is_some_and(|user| user == 0 || user == rustix::process::geteuid().as_raw())
}

fn owner(line: &str, client: SocketAddr, server: SocketAddr) -> Option<u32> {
    let [_, local, remote, _, _, _, _, user, _, inode, ..] = Vec::from_iter(line.split_whitespace())[..]
    else {
        return None;
    };
    let is_at = |text, wanted: SocketAddr| address(text) == Some((wanted.ip().to_canonical(), wanted.port()));
    // A socket that its process has closed has no inode, and is listed as root's.
    (is_at(local, client) && is_at(remote, server) && inode != "0").then(|| user.parse().ok())?
}

/// An address is printed as 32-bit words in the machine's byte order, and then a port.
fn address(text: &str) -> Option<(IpAddr, u16)> {
    let (words, port) = text.split_once(':')?;
    let word = |index: usize| {
        Some(u32::from_str_radix(words.get(8 * index..8 * index + 8)?, 16).ok()?.to_ne_bytes())
    };
    let ip = match words.len() {
        8 => IpAddr::V4(Ipv4Addr::from(word(0)?)),
        _ => Ipv6Addr::from(
            <[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].as_flattened()).ok()?,
        )
        .to_canonical(),
    };
    Some((ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_has_an_owner_only_while_its_process_holds_it() {
        let (client, server) =
            ("127.0.0.1:40000".parse().unwrap(), "[::ffff:127.0.0.1]:9750".parse().unwrap());
        let loopback = format!("{:08X}", u32::from_ne_bytes([127, 0, 0, 1]));
        let line =
            |user, inode| format!("3: {loopback}:9C40 {loopback}:2616 01 0:0 00:0 0 {user} 0 {inode} 1 0 20");
        assert_eq!(owner(&line(1000, 77), client, server), Some(1000));
        assert_eq!(owner(&line(1000, 77), server, client), None);
        assert_eq!(owner(&line(0, 0), client, server), None);
    }
}
