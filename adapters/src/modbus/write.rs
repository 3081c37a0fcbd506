//! Writes one value, and reports a refusal. Only a later poll shows whether the device took it.

use tokio_modbus::ExceptionCode;
use unstrand_model::message::Command;

use super::Unit;
use super::link::Link;
use crate::inbox::SampleSender;

pub(super) async fn write(command: Command, unit: &Unit, link: &mut Link<'_>, sender: &SampleSender) {
    let Command::Set { point, value } = command else { return };
    let Some(register) = unit.points.iter().find(|register| register.point.signal == point) else { return };
    let raw = register.point.raw(value);
    let Some(words) = register.encoding.encode(raw) else {
        return sender
            .refuse(point, &format!("its register cannot hold {raw}; check its `type` and `scale`"));
    };
    match link.write(register.address, &words).await {
        Ok(Ok(())) => {}
        Ok(Err(code)) => sender.refuse(point, &describe(code)),
        Err(why) => sender.refuse(point, &why),
    }
}

pub(super) fn describe(code: ExceptionCode) -> String {
    format!("exception {}, {}", u8::from(code), code.to_string().to_lowercase())
}
