//! Writes one value, and reports a refusal. Only a later poll shows whether the device took it.

use tokio_modbus::ExceptionCode;
use unstrand_controller::input::Command;

use super::Config;
use super::link::Link;
use crate::inbox::Outlet;

pub(super) async fn write(command: Command, config: &Config, link: &mut Link<'_>, outlet: &Outlet) {
    let Command::Set { point, value } = command else { return };
    let Some(register) = config.points.iter().find(|register| register.point.signal == point) else { return };
    let raw = register.point.raw(value);
    let Some(words) = register.encoding.encode(raw) else {
        return outlet
            .refuse(point, &format!("its register cannot hold {raw}; check its `type` and `scale`"));
    };
    // Some gateways close a connection that has been idle. The same value twice does no harm.
    let was_connected = link.is_connected();
    let mut reply = link.write(register.address, &words).await;
    if reply.is_err() && was_connected {
        reply = link.write(register.address, &words).await;
    }
    match reply {
        Ok(Ok(())) => {}
        Ok(Err(code)) => outlet.refuse(point, &describe(code)),
        Err(why) => outlet.refuse(point, &why),
    }
}

pub(super) fn describe(code: ExceptionCode) -> String {
    format!("exception {}, {}", u8::from(code), code.to_string().to_lowercase())
}
