//! The flags of `unstrand discover`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use unstrand_adapters::access::Secret;
use unstrand_adapters::snmp::LoginKeys;
use unstrand_model::time::Span;
use unstrand_model::yaml::Scalar;

use super::broker::{BrokerFlags, LoginFlags};

#[derive(Args)]
#[command(group(ArgGroup::new("devices").required(true).args(["broker", "snmp", "bacnet"])))]
pub struct Discover {
    /// The MQTT broker of NVIDIA DSX Exchange, as host:port
    #[arg(long, value_name = "ADDR")]
    broker: Option<String>,
    /// SNMP devices, as host or host:port. A range such as 10.0.0.[1-40] stands for each of them
    #[arg(long, value_name = "ADDR", num_args = 1.., conflicts_with_all = ["tls", "ca", "cert"])]
    pub snmp: Vec<String>,
    /// BACnet/IP devices, or a router, as host or host:port
    #[arg(long, value_name = "ADDR", num_args = 1.., conflicts_with_all = ["username", "tls", "ca", "cert"])]
    pub bacnet: Vec<String>,
    #[command(flatten)]
    login: LoginFlags,
    /// DSX: how long to wait for the first metadata, which is repeated every 100 s
    #[arg(long, value_name = "TIME", default_value = "110s")]
    pub timeout: Span,
    /// DSX: end once no new point has come for this long
    #[arg(long, value_name = "TIME", default_value = "5s")]
    pub quiet: Span,
    /// SNMP v1 and v2c: holds the community, unless UNSTRAND_SNMP_COMMUNITY does
    #[arg(long, value_name = "FILE", conflicts_with_all = ["broker", "bacnet", "username"])]
    community_file: Option<PathBuf>,
    /// SNMP: 1, for a device that lacks v2c
    #[arg(long, value_name = "VERSION", conflicts_with_all = ["broker", "bacnet"])]
    snmp_version: Option<String>,
    /// SNMP v3: how --password-file is used, such as SHA-256
    #[arg(long, value_name = "NAME", requires = "password_file", conflicts_with = "broker")]
    auth: Option<String>,
    /// SNMP v3: the cipher, such as AES
    #[arg(long, value_name = "NAME", requires_all = ["auth", "privacy_password_file"])]
    privacy: Option<String>,
    /// SNMP v3: holds the cipher's password
    #[arg(long, value_name = "FILE", requires = "privacy")]
    privacy_password_file: Option<PathBuf>,
    /// BACnet: the number of the network behind the router
    #[arg(long, value_name = "N", requires = "mac", conflicts_with_all = ["broker", "snmp"])]
    pub network: Option<u16>,
    /// BACnet: the device's address on that network, such as its MS/TP station
    #[arg(long, value_name = "ADDR", requires = "network")]
    pub mac: Option<String>,
}

impl Discover {
    pub fn broker(&self) -> Option<BrokerFlags> {
        Some(BrokerFlags { address: self.broker.clone()?, login: self.login.clone() })
    }

    pub fn snmp_login(&self) -> LoginKeys {
        let community = Secret::from_flag_or_env(self.community_file.clone(), "UNSTRAND_SNMP_COMMUNITY");
        LoginKeys {
            version: self.snmp_version.clone().map(Scalar),
            community: community.filter(|_| self.login.username.is_none()),
            username: self.login.username.clone().map(Scalar),
            auth: self.auth.clone().map(Scalar),
            password: self.login.password_file.clone().map(Secret::File),
            privacy: self.privacy.clone().map(Scalar),
            privacy_password: self.privacy_password_file.clone().map(Secret::File),
            context: None,
        }
    }
}
