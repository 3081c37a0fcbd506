use unstrand_model::time::Time;

use super::delivery::Backlog;
use super::notice::{Details, Identity, Notices};

/// Each letter is one entity's alert. A capital one is silenced.
fn notices(letters: &str, since: i64) -> Notices {
    let notice = |letter: char| {
        let identity = Identity {
            r#type: "alert".into(),
            name: "leak".into(),
            entity: letter.to_lowercase().to_string(),
            severity: "critical".into(),
            policy: None,
        };
        let is_silenced = letter.is_uppercase();
        (identity, Details { message: String::new(), since: Time(since), link: String::new(), is_silenced })
    };
    letters.chars().map(notice).collect()
}

/// What has opened, what has ended, and all that is open.
fn letters(batch: &Backlog) -> [String; 3] {
    [&batch.opened, &batch.ended, &batch.open].map(|notices| notices.keys().map(|its| &*its.entity).collect())
}

#[test]
fn each_change_is_sent_once_and_keeps_its_first_time() {
    let mut backlog = Backlog::default();
    backlog.update(notices("ab", 1));
    assert_eq!(letters(&backlog.take()), ["ab", "", "ab"]);
    backlog.update(notices("bc", 2));
    let batch = backlog.take();
    assert_eq!(letters(&batch), ["c", "a", "bc"]);
    assert_eq!(Vec::from_iter(batch.open.values().map(|its| its.since)), [Time(1), Time(2)]);
    assert_eq!(letters(&backlog.take()), ["", "", "bc"]);
}

#[test]
fn a_receiver_that_was_down_hears_of_what_came_and_went() {
    let mut backlog = Backlog::default();
    backlog.update(notices("a", 1));
    let unsent = backlog.take();
    backlog.update(notices("b", 2));
    backlog.put_back(unsent);
    assert_eq!(letters(&backlog.take()), ["ab", "a", "b"]);
}

#[test]
fn what_returns_before_its_end_was_delivered_has_not_ended() {
    let mut backlog = Backlog::default();
    backlog.update(notices("a", 1));
    backlog.take();
    backlog.update(notices("", 2));
    let unsent = backlog.take();
    backlog.update(notices("a", 3));
    backlog.put_back(unsent);
    assert_eq!(letters(&backlog.take()), ["a", "", "a"]);
}

#[test]
fn an_end_that_may_have_arrived_is_followed_by_a_new_opening() {
    let mut backlog = Backlog::default();
    backlog.update(notices("a", 1));
    backlog.take();
    backlog.update(notices("", 2));
    let unanswered = backlog.take();
    backlog.put_back(unanswered);
    backlog.update(notices("a", 3));
    assert_eq!(letters(&backlog.take()), ["a", "", "a"]);
}

#[test]
fn a_silence_keeps_a_finding_from_being_announced_and_is_no_recovery() {
    let mut backlog = Backlog::default();
    backlog.update(notices("aB", 1));
    assert_eq!(letters(&backlog.take()), ["a", "", "ab"]);
    backlog.update(notices("ABC", 2));
    assert_eq!(letters(&backlog.take()), ["", "", "abc"]);
    backlog.update(notices("c", 3));
    assert_eq!(letters(&backlog.take()), ["c", "a", "c"]);
}

#[test]
fn a_silenced_finding_of_an_earlier_run_stays_open_until_it_ends() {
    let mut backlog = Backlog { started: Some(Time(5)), ..Backlog::default() };
    backlog.update(notices("A", 1));
    assert_eq!(letters(&backlog.take()), ["", "", "a"]);
    backlog.update(notices("", 6));
    assert_eq!(letters(&backlog.take()), ["", "a", ""]);
}
