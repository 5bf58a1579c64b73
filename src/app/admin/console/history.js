// Turns an instance's running totals into rates and percentiles, and remembers them while the page is open.

/** @import { Live, Overview, PartitionStatus, StageStatus } from "./types.js" */

/**
 * Rates are for each second, and latencies in milliseconds.
 * @typedef {object} Point
 * @property {number} at
 * @property {number} [settled]
 * @property {number} [delivered]
 * @property {number} [filtered]
 * @property {number} [late]
 * @property {number} [retries]
 * @property {number} [deadLetters]
 * @property {number} [p50]
 * @property {number} [p99]
 * @property {number} [lag]
 */

export const KEPT_MS = 15 * 60_000;

export class History {
  /** @type {Map<string, {live: Live, points: Point[]}>} */
  #stages = new Map();

  /** @param {Overview} overview */
  add({ at, stages }) {
    for (const { name, live, status, statusError } of stages) {
      const known = this.#stages.get(name);
      const points = known?.points.filter((point) => point.at > at - KEPT_MS) ?? [];
      const last = points.at(-1);
      const rates = known && last ? between(known.live, live, (at - last.at) / 1000) : {};
      points.push({ at, ...rates, lag: statusError ? undefined : total(status, (it) => it.lag) });
      this.#stages.set(name, { live, points });
    }
  }

  /** @param {string} stage */
  of(stage) {
    return this.#stages.get(stage)?.points ?? [];
  }
}

/**
 * @param {StageStatus | null | undefined} status
 * @param {(partition: PartitionStatus) => number} figure
 */
export function total(status, figure) {
  return status?.partitions.reduce((sum, partition) => sum + figure(partition), 0);
}

/**
 * @param {Live} before
 * @param {Live} after
 * @param {number} seconds
 */
function between(before, after, seconds) {
  /** @param {"delivered" | "filtered" | "late" | "retries" | "deadLetters"} name */
  const rate = (name) => (after[name] - before[name]) / seconds;
  const rates = {
    delivered: rate("delivered"),
    filtered: rate("filtered"),
    late: rate("late"),
    retries: rate("retries"),
    deadLetters: rate("deadLetters"),
  };
  // Totals fall when the instance has been started again.
  if (!(seconds > 0) || Object.values(rates).some((it) => it < 0)) return {};
  const recent = percentiles(
    after.latencyBuckets.map(([bound, count], at) => [bound, count - (before.latencyBuckets[at]?.[1] ?? 0)]),
  );
  const settled = rates.delivered + rates.filtered + rates.late + rates.deadLetters;
  return { ...rates, settled, p50: recent(0.5), p99: recent(0.99) };
}

/**
 * In milliseconds, interpolated within a bucket. In the last, which has no bound, it gives the bound before.
 * @param {Live["latencyBuckets"]} buckets Cumulative, with bounds in seconds.
 * @returns {(share: number) => number | undefined}
 */
export function percentiles(buckets) {
  return (share) => {
    const rank = share * (buckets.at(-1)?.[1] ?? 0);
    if (rank <= 0) return undefined;
    let [low, below] = [0, 0];
    for (const [bound, count] of buckets) {
      if (bound === null) break;
      if (count >= rank) return 1000 * (low + ((bound - low) * (rank - below)) / (count - below));
      [low, below] = [bound, count];
    }
    return 1000 * low;
  };
}
