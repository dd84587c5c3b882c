//! Judging the stages of a rollout, and how long content and old versions must live.

use super::rule::{Judged, by_code};
use crate::scenario::{Retention, Span, Stage};
use crate::units::grouped;
use crate::verdict::{Check, Verdict};

pub fn stage_checks(judged: &Judged, stage: &Stage) -> Vec<Check> {
    let (arm, counts) = (judged.arm, &judged.arm.counts);
    let ahead: Vec<&str> = stage
        .send
        .iter()
        .filter(|(name, share)| share.fraction() > 0.0 && !stage.accept.contains(name))
        .map(|(name, _)| name.as_str())
        .collect();
    let cause = if ahead.is_empty() {
        String::new()
    } else {
        format!(
            ": producers send `{}`, which this consumer does not accept",
            ahead.join("` and `")
        )
    };
    let rejected = format!(
        "the consumer dead-lettered {} of {} jobs ({}){cause}",
        grouped(counts.dead_lettered_total()),
        grouped(counts.offered),
        by_code(&counts.dead_lettered)
    );
    let rejects = counts.dead_lettered_total() > 0;
    if stage.expect_rejections {
        let detail = if rejects {
            format!("as this drill expects, {rejected}")
        } else {
            "this drill expects rejections, and there were none".into()
        };
        return vec![Check::new(
            "rejections_expected",
            Verdict::pass_if(rejects),
            detail,
        )];
    }
    let detail = match () {
        () if rejects => format!("{rejected}; deploy the consumer first"),
        () if !arm.would_reject.is_empty() => format!(
            "nothing was rejected; if enforced, the contract would reject {}",
            by_code(&arm.would_reject)
        ),
        () => "the consumer rejected nothing".into(),
    };
    let mut checks = vec![Check::new(
        "consumer_accepts",
        Verdict::pass_if(!rejects),
        detail,
    )];
    checks.extend(judged.on_counts());
    checks
}

/// The longest that a message can wait before a worker reads it.
pub fn longest_life(retention: &Retention) -> Span {
    Span(retention.longest_delay.0 + retention.queue.0 + retention.dead_letters.0)
}

/// These follow from the scenario's figures alone: nothing here is measured.
pub fn retention_checks(retention: &Retention) -> Vec<Check> {
    let (life, content) = (longest_life(retention), retention.content);
    let outlives = format!(
        "by the scenario's figures, content is kept for {content} and a message can refer to it for {life}"
    );
    let mut checks = vec![Check::new(
        "content_outlives_messages",
        Verdict::pass_if(content >= life),
        outlives,
    )];
    checks.extend(retention.delete_by.map(|deadline| {
        let detail = format!("by the scenario's figures, content is kept for {content} and must be deleted within {deadline}");
        Check::new("content_deleted_in_time", Verdict::pass_if(content <= deadline), detail)
    }));
    checks
}
