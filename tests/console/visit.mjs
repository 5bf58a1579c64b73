// Plays an operator in Chromium. tests/kafka/console.rs sets the scene: three dead letters of one cause, one of another.
// Usage: node visit.mjs look|operate URL

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";

// Only `require` looks in NODE_PATH.
const { chromium } = createRequire(import.meta.url)("playwright-core");
const [scenario, url] = process.argv.slice(2);
const { TOKEN, MARKUP, CHROMIUM } = process.env;
const CAUSE = "the bad deploy <b>refuses</b> it";
const PATIENCE_MS = 120_000;

const browser = await chromium.launch({
  executablePath: CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
const page = await browser.newPage();
page.setDefaultTimeout(PATIENCE_MS);
const [complaints, requests] = [[], []];
page.on("pageerror", (error) => complaints.push(error.message));
page.on("console", (message) => {
  const isComplaint = ["error", "warning"].includes(message.type()) && !message.text().includes("401");
  if (isComplaint) complaints.push(message.text());
});
page.on("request", (request) => requests.push(request));

const link = (name) => page.getByRole("link", { name });
const button = (name) => page.getByRole("button", { name, exact: true });
const card = (name) => page.getByRole("region", { name, exact: true });
const see = (text, within = page) => within.getByText(text).first().waitFor();
const figure = (name, value) => page.locator(`dt:text-is("${name}") + dd:text-is("${value}")`).waitFor();
const openLetters = () => page.getByRole("navigation", { name: "Views" }).getByText("Dead letters").click();
const changesSent = () => requests.filter((request) => request.method() === "POST").length;

/** Fills in the open dialog with the keyboard. */
async function sign(question, reason) {
  const dialog = page.getByRole("dialog", { name: question });
  await dialog.getByLabel("Your name").fill("on-call");
  await page.keyboard.press("Tab");
  await page.keyboard.type(reason);
  await page.keyboard.press("Enter");
  await dialog.waitFor({ state: "detached" });
}

async function look() {
  await figure("Open dead letters", "4");
  await see("4 open", card("Topology"));
  await see("set admin.token in the topology file");
  assert(await button("Pause…").isDisabled());

  await openLetters();
  await link(CAUSE).press("Enter");
  await page.getByRole("row").filter({ hasText: MARKUP }).getByRole("link").click();
  assert.equal(await card("Key").locator("pre").textContent(), MARKUP);
  const value = `{\n  "n": 9007199254740993,\n  "note": "${MARKUP}",\n  "turn": "a\\u202eb"\n}`;
  assert.equal(await card("Value").locator("pre").textContent(), value);
  assert.deepEqual((await card("Headers").getByRole("cell").allTextContents()).slice(0, 2), [MARKUP, MARKUP]);
  assert.equal(await page.locator("main :is(img, script, b)").count(), 0);
  assert(await button("Replay…").isDisabled());
}

async function operate() {
  await page.getByLabel("Token").fill("a-wrong-guess");
  await page.keyboard.press("Enter");
  await see("That token was not accepted.");
  await page.getByLabel("Token").fill(TOKEN);
  await page.keyboard.press("Enter");

  await see("Running");
  await button("Pause…").click();
  await page.keyboard.press("Escape");
  await button("Pause…").click();
  await button("Pause").click();
  assert.equal(changesSent(), 0, "a change was sent without a name and a reason");
  await sign("Pause stage s?", "<i>looking</i>");
  await see("Stage s is paused: <i>looking</i> (on-call)");

  await openLetters();
  const rows = card("Open dead letters by cause").locator("tbody tr");
  await rows.filter({ hasNotText: CAUSE }).getByRole("link").click();
  await page.getByRole("row").filter({ hasText: "broken" }).getByRole("link").click();
  await see(MARKUP, card("Value"));
  await button("Discard…").click();
  await sign(/Discard dead letter .*\/0@\d+\?/, "it is no order");
  await see("Discarded 1 dead letter");
  await figure("Reason", "it is no order");

  await openLetters();
  await rows.filter({ hasText: CAUSE }).getByRole("button", { name: "Replay…" }).click();
  await see("the records wait until it is resumed");
  await sign("Replay 3 dead letters?", "the fix is deployed");
  // The outcome does not depend on the page that asked.
  await page.reload();
  await see("Replayed 3 dead letters");
  await see("0 open, 3 replayed and 1 discarded");

  await link("Overview").click();
  await figure("Delivered", "0");
  await button("Resume…").click();
  await sign("Resume stage s?", "done");
  await figure("Delivered", "3");
  await figure("Open dead letters", "0");
  // Replays have no latency, so the plot is given one record that has.
  await see("Nothing measured", card("Event to commit"));
  await page.route("**/api/overview", async (route) => {
    const json = await (await route.fetch()).json();
    for (const bucket of json.stages[0].live.latencyBuckets) bucket[1] += 1;
    await route.fulfill({ json });
  });
  await card("Event to commit").locator(".line.main[d^=M]").waitFor({ state: "attached" });
  await page.unrouteAll({ behavior: "wait" });

  await page.context().setOffline(true);
  await see("This instance does not answer.");
  await page.context().setOffline(false);
  await see(/^Live$/);
  await button("Lock").click();
  await see("Unlock the console");
}

try {
  await page.goto(url);
  await { look, operate }[scenario]();
  assert.equal(await page.evaluate(() => window.ran), undefined);
  assert.deepEqual(
    complaints.filter((text) => !text.includes("ERR_INTERNET_DISCONNECTED")),
    [],
  );
  for (const request of requests) assert(request.url().startsWith(url) && !request.url().includes(TOKEN));
} catch (error) {
  console.error(complaints, await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
