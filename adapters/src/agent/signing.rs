//! Signs the messages between the controller and an agent, so that no other MQTT client can impersonate
//! either.

use ring::hmac;
use serde::Serialize;

use crate::access::Secret;

/// The prefix of a per-node key. Any other text is the site key, from which the per-node keys are derived.
const NODE_KEY: &str = "node:";
const OPENING: &str = r#","mac":""#;
const CLOSING: &str = r#""}"#;
const MAC_DIGITS: usize = 64;

#[derive(Clone)]
pub(super) struct Signer(hmac::Key);

/// Derives the key that is valid only for one node's messages.
pub fn node_key(key: &str, node: &str) -> String {
    if key.starts_with(NODE_KEY) {
        return key.into();
    }
    let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), node.as_bytes());
    format!("{NODE_KEY}{}", hex::encode(derived))
}

pub fn site_key(secret: &Secret) -> Result<String, String> {
    Some(secret.read_strong()?)
        .filter(|key| !key.starts_with(NODE_KEY))
        .ok_or_else(|| format!("{secret} holds one node's key; give the site's"))
}

impl Signer {
    pub fn new(key: &str, node: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, node_key(key, node).as_bytes()))
    }

    pub fn verifies(&self, topic: &str, payload: &[u8]) -> bool {
        let verified = || {
            let (body, tail) =
                payload.split_at(payload.len().checked_sub(OPENING.len() + MAC_DIGITS + CLOSING.len())?);
            let mac =
                hex::decode(tail.strip_prefix(OPENING.as_bytes())?.strip_suffix(CLOSING.as_bytes())?).ok()?;
            hmac::verify(&self.0, &signed_part(topic, body), &mac).ok()
        };
        verified().is_some()
    }
}

/// Returns the topic and `content` as a JSON object. With a signer, the object's last key is `mac`.
pub(super) fn message(
    topic: String,
    content: &impl Serialize,
    signer: Option<&Signer>,
) -> Option<(String, String)> {
    let json = serde_json::to_string(content).ok()?;
    let Some(Signer(key)) = signer else { return Some((topic, json)) };
    let body = json.strip_suffix('}')?;
    let mac = hex::encode(hmac::sign(key, &signed_part(&topic, body.as_bytes())));
    Some((topic, format!("{body}{OPENING}{mac}{CLOSING}")))
}

fn signed_part(topic: &str, body: &[u8]) -> Vec<u8> {
    [topic.as_bytes(), b"\n", body].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_node_topic_and_bytes_pass() {
        let order = serde_json::json!({ "caps": [700] });
        let (_, payload) = message("n1/order".into(), &order, Some(&Signer::new("site key", "n1"))).unwrap();
        let passes = |key: &str, node, topic, payload: &str| {
            Signer::new(key, node).verifies(topic, payload.as_bytes())
        };
        assert_eq!(serde_json::from_str::<serde_json::Value>(&payload).unwrap()["caps"], order["caps"]);
        assert!(passes("site key", "n1", "n1/order", &payload));
        assert!(passes(&node_key("site key", "n1"), "n1", "n1/order", &payload));
        assert!(!passes(&node_key("site key", "n2"), "n1", "n1/order", &payload));
        assert!(!passes("other key", "n1", "n1/order", &payload));
        assert!(!passes("site key", "n1", "n1/status", &payload));
        assert!(!passes("site key", "n1", "n1/order", &payload.replacen("700", "900", 1)));
        assert!(!passes("site key", "n1", "n1/order", &order.to_string()));
    }
}
