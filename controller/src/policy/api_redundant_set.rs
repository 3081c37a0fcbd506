//! `feed.redundant_set`: the loads of a feed and its partners, summed so that each GPU counts once.

use std::rc::Rc;

use rhai::{Dynamic, Engine, NativeCallContext};
use unstrand_model::entity::{Entity, FeedId};
use unstrand_model::signal::Signal;

use super::api::define;
use super::api_signals::{now, over};
use super::attributes::{gpu_count, gpu_count_of_set};
use super::call::{Context, Fallible, number};
use super::shapes::{SET_SIGNALS, Shape};
use crate::state::Statistic;

pub(super) const NEEDS_A_FEED: &str = "server_factor takes a feed, or a feed's `redundant_set`";

#[derive(Clone, Copy)]
pub(super) struct RedundantSet(pub FeedId);

#[derive(Clone, Copy)]
struct SetSignal(RedundantSet, Signal);

pub(super) fn register(engine: &mut Engine, context: &Rc<Context>) {
    engine
        .register_type_with_name::<RedundantSet>("redundant_set")
        .register_type_with_name::<SetSignal>("signal of a redundant set");
    let cx = context.clone();
    engine.register_indexer_get(move |set: &mut RedundantSet, name: &str| -> Fallible<Dynamic> {
        let site = cx.state.borrow().site().clone();
        Shape::RedundantSet.property(&site.signals, name)?;
        Ok(match SET_SIGNALS.into_iter().find(|signal| signal.name() == name) {
            Some(signal) => Dynamic::from(SetSignal(*set, signal)),
            None if name == "limit" => site.usable_power(site.redundant_set(set.0)).into(),
            None => (gpu_count_of_set(&site, set.0) as rhai::INT).into(),
        })
    });
    let cx = context.clone();
    engine.register_get("mapped", move |signal: &mut SetSignal| {
        is_mapped(&cx, &loaded_members(&cx, signal.0), signal.1)
    });
    let cx = context.clone();
    let present = move |at: &NativeCallContext, SetSignal(set, signal): SetSignal| {
        sum(&cx, set, signal, |feed| now(&cx, at, signal.of(feed)))
    };
    let required = present.clone();
    engine
        .register_get("now", move |at: NativeCallContext, signal: &mut SetSignal| present(&at, *signal))
        .register_fn("require", move |at: NativeCallContext, signal: SetSignal| {
            required(&at, signal).map(drop)
        });
    engine.register_indexer_get(|_: &mut SetSignal, name: &str| -> Fallible<()> {
        Err(format!(
            "a redundant set's signal has no `{name}`; it has .now, .mapped, .mean, .min, .max and .stddev"
        )
        .into())
    });
    for statistic in [Statistic::Mean, Statistic::Min, Statistic::Max, Statistic::Stddev] {
        let cx = context.clone();
        engine.register_fn(
            statistic.to_string(),
            move |at: NativeCallContext, SetSignal(set, signal): SetSignal, span: &str| {
                sum(&cx, set, signal, |feed| over(&cx, &at, signal.of(feed), statistic, span))
            },
        );
    }
    let cx = context.clone();
    define(
        engine,
        "server_factor(feed_or_set: ?, window: String, most: ?, least_swing: ?) -> float",
        "The watts that the servers on a feed or a redundant set draw for each watt of their GPUs, from 1 to `most`. A feed that shares its racks stands for its set. The factor is the standard deviation of the metered power over that of the GPUs' power. It is `most` without meters, or where the GPUs' deviation is no more than `least_swing` watts.",
        move |at: NativeCallContext, load: Dynamic, span: &str, most: Dynamic, least_swing: Dynamic| {
            server_factor(
                &cx,
                &at,
                load,
                span,
                number(&most, "`most`")?.max(1.0),
                number(&least_swing, "`least_swing`")?,
            )
        },
    );
}

/// The member feeds that have GPUs, each with its GPU count. A catcher is left out unless it is the only
/// member, because it carries no load while its partners are up.
fn loaded_members(context: &Context, RedundantSet(feed): RedundantSet) -> Vec<(FeedId, usize)> {
    let state = context.state.borrow();
    let members = std::iter::once(feed).chain(state.site().partners(feed));
    let is_alone = state.site().redundant_set(feed).len() == 1;
    let loaded_members = members.filter(|&member| is_alone || !state.site()[member].is_catcher);
    loaded_members
        .map(|member| (member, gpu_count(&state, member.into())))
        .filter(|(_, gpus)| *gpus > 0)
        .collect()
}

/// Metered power counts as mapped only if every member has a meter. A GPU signal needs only one member, just
/// as a roll-up needs only one GPU.
fn is_mapped(context: &Context, members: &[(FeedId, usize)], signal: Signal) -> bool {
    let mapped =
        members.iter().filter(|(feed, _)| context.state.borrow().is_mapped(signal.of(*feed))).count();
    mapped > 0 && (signal != Signal::Power || mapped == members.len())
}

/// Sums a signal over the set's members. A GPU with several power cords appears in the roll-ups of several
/// members, so a sum of GPU signals is scaled to the set's true GPU count.
fn sum(
    context: &Context,
    set: RedundantSet,
    signal: Signal,
    read: impl Fn(FeedId) -> Fallible<f64>,
) -> Fallible<f64> {
    let mut members = loaded_members(context, set);
    if members.is_empty() {
        return read(set.0);
    } else if is_mapped(context, &members, signal) {
        members.retain(|(feed, _)| context.state.borrow().is_mapped(signal.of(*feed)));
    }
    let total = members.iter().map(|(feed, _)| read(*feed)).sum::<Fallible<f64>>()?;
    if signal == Signal::Power {
        return Ok(total);
    }
    let counted: usize = members.iter().map(|(_, gpus)| gpus).sum();
    Ok(total * (gpu_count_of_set(context.state.borrow().site(), set.0) as f64 / counted as f64))
}

fn server_factor(
    context: &Context,
    at: &NativeCallContext,
    load: Dynamic,
    span: &str,
    most: f64,
    least_swing: f64,
) -> Fallible<f64> {
    let (feed, set) = match (load.clone().try_cast::<Entity>(), load.try_cast::<RedundantSet>()) {
        // A feed that shares its racks meters only part of what their GPUs draw.
        (Some(Entity::Feed(feed)), _) => {
            let site = context.state.borrow().site().clone();
            let is_shared = site[feed].backups.iter().any(|&backup| !site[backup].is_catcher);
            (feed, is_shared.then_some(RedundantSet(feed)))
        }
        (_, Some(set)) => (set.0, Some(set)),
        _ => return Err(NEEDS_A_FEED.into()),
    };
    let members = set.map_or(vec![(feed, 0)], |set| loaded_members(context, set));
    if !is_mapped(context, &members, Signal::Power) {
        return Ok(most);
    }
    let stddev_of = |signal: Signal| {
        let read = |feed: FeedId| over(context, at, signal.of(feed), Statistic::Stddev, span);
        set.map_or_else(|| read(feed), |set| sum(context, set, signal, read))
    };
    let (metered, of_gpus) = (stddev_of(Signal::Power)?, stddev_of(Signal::GpuPower)?);
    // A meter that does not move while the GPUs do shows nothing about the servers.
    Ok(if metered > 0.0 && of_gpus > least_swing { most.min((metered / of_gpus).max(1.0)) } else { most })
}
