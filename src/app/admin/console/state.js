// Judges how a stage is doing.

import { counted } from "./format.js";
import { notice } from "./parts.js";

/** @import { Tone } from "./parts.js" */
/** @import { Overview, PartitionStatus, Stage } from "./types.js" */

/**
 * @param {Overview} overview
 * @param {Stage} stage
 * @returns {{tone: Tone, text: string}}
 */
export function stateOf({ notReady }, { live, status, statusError }) {
  if (isPaused(status)) return { tone: "warn", text: "Paused" };
  if (live.breakerOpen) return { tone: "bad", text: "Breaker open" };
  if (notReady) return { tone: "warn", text: "Not ready" };
  if (statusError || !status) return { tone: "plain", text: "Unknown" };
  return { tone: "good", text: "Running" };
}

/** @param {Stage["status"]} status */
export function isPaused(status) {
  return typeof status?.paused === "string";
}

/**
 * What needs an operator's eye.
 * @param {Stage} stage
 */
export function warnings({ name, live, status, statusError }) {
  const where = (/** @type {(it: PartitionStatus) => unknown} */ holds) => {
    const found = status?.partitions.filter(holds).length;
    return found ? counted(found, "partition") : "";
  };
  const [atRisk, blocked] = [where((it) => it.retentionAtRisk), where((it) => it.blocked)];
  return [
    statusError &&
      notice("bad", `The group’s figures for ${name} are ${status ? "out of date" : "missing"}:`, statusError),
    isPaused(status) && notice("warn", `Stage ${name} is paused:`, status?.paused),
    live.breakerOpen &&
      notice(
        "bad",
        `The breaker of ${name} is open in this instance.`,
        "Records wait until a probe of the service succeeds.",
      ),
    ...(status?.problems ?? []).map((problem) => notice("warn", `Stage ${name}:`, problem)),
    atRisk && notice("bad", `Stage ${name} may lose records.`, `Retention may delete unread ones in ${atRisk}.`),
    blocked && notice("warn", `Stage ${name} is held up.`, `An open upstream transaction blocks ${blocked}.`),
  ];
}
