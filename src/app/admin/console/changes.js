// The buttons that change something, and what each says before it does.

import { confirm } from "./confirm.js";
import { counted } from "./format.js";
import { changeButton } from "./parts.js";
import { isPaused } from "./state.js";

/** @import { Cause, Letter, Scene } from "./types.js" */

/** @param {Scene} scene */
export function pauseButton({ topology, stage, change }) {
  const pause = {
    verb: "Pause",
    effects: [
      "Every instance of this stage stops taking records, and so do instances that start later.",
      "Lag grows until it is resumed, and Kafka’s retention goes on deleting old records.",
    ],
  };
  const resume = {
    verb: "Resume",
    subject: `Paused because: ${stage.status?.paused}`,
    effects: ["Every instance of this stage goes on from its last commit, with its waiting retries and replays."],
  };
  const question = isPaused(stage.status) ? resume : pause;
  const path = `stages/${stage.name}/${question.verb.toLowerCase()}`;
  const title = `${question.verb} stage ${stage.name}?`;
  return changeButton(topology, question.verb, () => confirm({ ...question, title, act: (it) => change(path, it) }));
}

/**
 * Replay and discard, of a cause's open dead letters or of one dead letter.
 * @param {Scene} scene
 * @param {Cause | Letter} chosen
 */
export function closeButtons({ topology, stage, change }, chosen) {
  const isCause = "count" in chosen;
  const [what, selection] = isCause
    ? [counted(chosen.count, "dead letter"), { cause: chosen.id }]
    : [`dead letter ${chosen.id}`, { letter: chosen.id }];
  const others = isCause ? ["Dead letters of this cause that have come since they were counted are taken too."] : [];
  const recorded = "Your name and reason are recorded. The work goes on if you close this page.";
  const replay = {
    verb: "Replay",
    effects: [
      `Each record goes through stage ${stage.name} once more, from its first step, so its calls are made again. Other readers of the source see nothing.`,
      "A record that fails again becomes a new dead letter, so deploy the fix first.",
      ...(isPaused(stage.status) ? ["The stage is paused, so the records wait until it is resumed."] : []),
    ],
  };
  const discard = {
    verb: "Discard",
    isFinal: true,
    effects: [
      "Each record is given up, and is never processed. A key that waits behind its dead letter goes on without it.",
    ],
  };
  return [replay, discard].map(({ effects, ...question }) =>
    changeButton(topology, question.verb, () =>
      confirm({
        ...question,
        title: `${question.verb} ${what}?`,
        subject: chosen.message,
        effects: [...effects, ...others, recorded],
        act: (signature) =>
          change(`stages/${stage.name}/${question.verb.toLowerCase()}`, { ...selection, ...signature }),
      }),
    ),
  );
}
