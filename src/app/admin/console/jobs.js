// Shows the replays and discards that this instance is doing or has done.

import { html } from "./dom.js";
import { count, counted } from "./format.js";
import { button, notice } from "./parts.js";

/** @import { Job } from "./types.js" */

const DISMISSED = "onceflow.dismissed.";
const SHOWN = 3;
const WORDS = {
  replay: { doing: "Replaying", done: "Replayed" },
  discard: { doing: "Discarding", done: "Discarded" },
};

/** @param {Job} job */
export function hasEnded({ receipt, error }) {
  return receipt !== null || error !== null;
}

/**
 * @param {Job[]} jobs The oldest first.
 * @param {() => void} redraw
 */
export function jobNotices(jobs, redraw) {
  const recent = jobs.filter((job, at) => !hasEnded(job) || at >= jobs.length - SHOWN);
  const shown = recent.filter(({ id }) => sessionStorage.getItem(DISMISSED + id) === null);
  return shown.map((job) => {
    const dismiss = button("Dismiss", () => {
      sessionStorage.setItem(DISMISSED + job.id, "");
      redraw();
    });
    return jobNotice(job, dismiss);
  });
}

/**
 * @param {Job} job
 * @param {Node} dismiss
 */
function jobNotice({ stage, action, by, done, total, receipt, error }, dismiss) {
  const words = WORDS[action];
  if (error !== null) {
    const way = "What it had done stays done, and starting it again takes the rest.";
    return notice("bad", `The ${action} in ${stage} stopped:`, dismiss, error, html("small", {}, way));
  }
  if (!receipt) {
    const bar = html("progress", { "aria-label": words.doing, ...(total > 0 && { value: done, max: total }) });
    return notice("plain", `${words.doing} dead letters of ${stage}, for ${by}.`, bar);
  }
  const skipped = Object.entries(receipt.skipped).map(([why, number]) => ` Skipped ${count(number)}: ${why}.`);
  const tone = skipped.length > 0 || receipt.closed === 0 ? "warn" : "good";
  return notice(
    tone,
    `${words.done} ${counted(receipt.closed, "dead letter")}`,
    dismiss,
    `of ${stage}, for ${by}.`,
    ...skipped,
  );
}
