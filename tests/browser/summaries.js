/* main.rs runs each of 10 queries once for each of 12 applications and 12 tags. Query n makes n marks. */
import assert from "node:assert/strict";
import test from "node:test";

import { open, picture, rowOf, waits } from "./browser.js";

const runs = (page, section, name) => rowOf(page, section, name).locator("td:nth-child(6)").textContent();

test("pairs are exact, and what the page cannot know is not shown as nothing", async () => {
  const { page, troubles } = await open(process.env.FILE);
  const choose = async (section, name) => {
    const more = page.locator(`#${section} [id^=more-]`, { hasText: "More" });
    if ((await more.count()) > 0) await more.click();
    await rowOf(page, section, name).click();
  };
  assert.equal(await waits(page, "Extension:"), 55 * 144);
  await choose("tags", "tag c");
  assert.equal(await waits(page, "Extension:"), 55 * 12);
  await page.locator("#more-query").click();
  assert.equal(await runs(page, "statements", "AS query_7"), "12");

  await choose("applications", "application d");
  assert.equal(await waits(page, "Extension:"), 55);
  assert.equal(await rowOf(page, "events", "(not known)").count(), 0);
  assert.deepEqual(await page.locator("#statements [id^=filter-]").allTextContents(), ["(others)"]);
  await picture(page, "pair", { fullPage: true });

  await page.locator("#clear-tag").click();
  await choose("statements", "AS query_7");
  assert.equal(await waits(page, "Extension:"), 7 * 12);
  assert.equal(await runs(page, "tags", "(others)"), "12");
  assert.deepEqual(troubles, []);
});
