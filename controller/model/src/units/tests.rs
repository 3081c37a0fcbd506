use super::*;
use crate::yaml::Scalar;

fn read<T: TryFrom<Scalar, Error = String>>(text: &str) -> Result<T, String> {
    T::try_from(Scalar(text.into()))
}

#[test]
fn usual_spellings_convert() {
    for text in ["120 kW", "120kw", "0.12 MW", "1.2e5 watts", " 120 KW "] {
        assert_eq!(read(text), Ok(Watts(120_000.0)), "{text}");
    }
    for text in ["20 C", "20°C", "20 degC", "68 °F", "293.15 K"] {
        assert!((read::<Celsius>(text).unwrap().0 - 20.0).abs() < 1e-9, "{text}");
    }
    for (text, flow) in [("10 gpm", 37.854), ("2 L/s", 120.0), ("6 m³/h", 100.0), ("5 LPM", 5.0)] {
        assert!((read::<LitresPerMinute>(text).unwrap().0 - flow).abs() < 1e-3, "{text}");
    }
}

#[test]
fn a_difference_of_temperatures_has_no_offset() {
    assert_eq!(read("2 K"), Ok(Kelvin(2.0)));
    assert_eq!(read("9 F"), Ok(Kelvin(5.0)));
}

#[test]
fn doubtful_quantities_are_refused_with_the_cause() {
    for (text, cause) in [
        ("120", "has no unit"),
        ("18 C", "is a temperature, but a power"),
        ("2 mw", "mega or milli"),
        ("1,200 W", "thousands separator"),
        ("1 200 W", "thousands separator"),
        ("100 kVA", "apparent power"),
        ("-5 kW", "negative"),
        ("1e999 W", "not a number"),
    ] {
        assert!(read::<Watts>(text).unwrap_err().contains(cause), "{text}");
    }
}
