import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { fileURLToPath } from "node:url";

import { open, picture } from "./browser.js";

test("speedscope finds the waits nested under their statements and phases", async () => {
  const speedscope = fileURLToPath(import.meta.resolve("speedscope/dist/release/index.html"));
  const { page } = await open(speedscope, { viewport: { width: 1100, height: 220 } });
  const warnings = [];
  page.on("console", (message) => ["warning", "error"].includes(message.type()) && warnings.push(message.text()));
  await page.locator("input[type=file]").setInputFiles(process.env.FILE);
  await page.getByText("Time Order").waitFor();
  await page.getByText("Export").waitFor();
  await picture(page, "trace");

  /* Its own export says how it understood ours. */
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Export").click()]);
  const { shared, profiles } = JSON.parse(readFileSync(await download.path(), "utf8"));
  const [stack, stacks] = [[], new Set()];
  for (const { type, frame } of profiles[0].events) {
    if (type === "O") stack.push(shared.frames[frame].name);
    else stack.pop();
    stacks.add(stack.join(" > ").toLowerCase());
  }
  for (const expected of [
    "select id from orders order by random() offset $1 > plan > lock:relation",
    "select id from orders order by random() offset $1 > execute > io:buffilewrite",
    "select pg_sleep($1) > execute > timeout:pgsleep",
  ]) {
    assert.ok(stacks.has(expected), [...stacks].join("\n"));
  }
  assert.deepEqual(warnings.filter((warning) => !/WebGL|GL Driver/.test(warning)), []);
});
