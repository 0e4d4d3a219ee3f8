/* The expected counts are those that main.rs makes: 700 and 40 marks, a pause, and a pile-up of 4 with 5 more marks. */
import assert from "node:assert/strict";
import test from "node:test";

import { open, picture, rowOf, waits } from "./browser.js";

const { FILE, HOSTILE } = process.env;

const names = (page, section) => page.locator(`#${section} [id^=filter-]`).allTextContents();

async function drag(page, from, to) {
  await page.locator("#plot").scrollIntoViewIfNeeded();
  const { x, y, width } = await page.locator("#plot").boundingBox();
  await page.mouse.move(x + from * width, y + 100);
  await page.mouse.down();
  await page.mouse.move(x + to * width, y + 100, { steps: 4 });
  await page.mouse.up();
}

/** The time of the pause, as a part of the chart's width. */
async function pause(page) {
  const [note, plot] = await Promise.all([".mark:not(.minor)", "#plot"].map((part) => page.locator(part).last().boundingBox()));
  return ((note.x - plot.x) / plot.width) * 0.7;
}

test("the tables follow a drag across the chart", async () => {
  const { page, troubles } = await open(FILE);
  await picture(page, "page", { fullPage: true });
  assert.deepEqual([await waits(page, "Extension:"), await waits(page, "Lock:relation")], [745, 4]);
  const middle = await pause(page);
  await drag(page, middle, -0.02);
  assert.deepEqual([await waits(page, "Extension:"), await waits(page, "Lock:relation")], [740, 0]);
  assert.equal(await page.locator(".tree:visible").count(), 0);
  assert.equal(await page.locator("#slow tbody:visible").count(), 2);
  await drag(page, middle, 1.02);
  assert.deepEqual([await waits(page, "Extension:"), await waits(page, "Lock:relation")], [5, 4]);
  assert.equal(await page.locator(".tree:visible").count(), 1);
  await page.getByRole("button", { name: "Whole window" }).click();
  assert.equal(await waits(page, "Extension:"), 745);
  await page.getByRole("button", { name: "Show", exact: true }).first().click();
  assert.deepEqual([(await waits(page, "Extension:")) <= 5, await waits(page, "Lock:relation")], [true, 4]);
  assert.deepEqual(troubles, []);
});

test("a click filters, and a statement opens", async () => {
  const { page, troubles } = await open(FILE);
  await rowOf(page, "applications", "early").click();
  assert.deepEqual([await waits(page, "Extension:"), (await names(page, "tags"))[0]], [700, "one"]);
  await page.locator("#clear-application").click();
  await rowOf(page, "tags", HOSTILE).click();
  assert.deepEqual([await waits(page, "Extension:"), await waits(page, "Lock:relation")], [45, 3]);
  await rowOf(page, "events", "Lock:relation").click();
  const statement = rowOf(page, "statements", "column_0");
  assert.equal(await statement.locator("td:nth-child(6)").textContent(), "3");
  await statement.getByRole("button", { name: "Details" }).click();
  assert.match(await page.locator("#statements .remark").textContent(), /column_59, x AS the_end FROM .*Lock:relation: .* waits: 3/);
  await picture(page, "filtered", { fullPage: true });
  assert.deepEqual(troubles, []);
});

test("the stacking switches, and an event type keeps its colour", async () => {
  const { page } = await open(FILE);
  const colour = (selector, property) => page.locator(selector).first().evaluate((one, name) => getComputedStyle(one)[name], property);
  const lock = await colour("#areas path:has(title:text('Lock:relation'))", "fill");
  for (const place of ["#legend li", "#events td", "#slow td"]) {
    assert.equal(await colour(`${place}:has-text('Lock:relation') .swatch`, "backgroundColor"), lock);
  }
  assert.equal(await colour("#statements .bar [title='Lock:relation']", "backgroundColor"), lock);
  assert.notEqual(await colour("#legend li:has-text('PgSleep') .swatch", "backgroundColor"), lock);
  for (const [stacking, heaviest] of [["query", "SELECT x AS column_0"], ["application", "late"], ["tag", HOSTILE], ["blocker", "TABLE"]]) {
    await page.locator(`#by-${stacking}`).click();
    assert.ok((await page.locator("#legend li").first().textContent()).startsWith(heaviest), stacking);
  }
  assert.match(await page.locator("#levels, #summary").allTextContents().then(String), /cores/);
});

test("the keyboard does it all", async () => {
  const { page } = await open(FILE);
  const tabTo = async (id) => {
    for (let presses = 0; !(await page.evaluate(() => document.activeElement.id)).startsWith(id); presses++) {
      assert.ok(presses < 100, id);
      await page.keyboard.press("Tab");
    }
  };
  await tabTo("plot");
  for (const key of ["End", "Shift+ArrowLeft", "Shift+PageUp"]) await page.keyboard.press(key);
  assert.ok((await waits(page, "Extension:")) <= 5 && (await page.locator("#whole").isVisible()));
  await page.keyboard.press("Escape");
  await tabTo("filter-application");
  await page.keyboard.press("Enter");
  assert.equal(await waits(page, "Extension:"), 45);
  await page.keyboard.press("Space");
  assert.equal(await waits(page, "Extension:"), 745);
});

for (const javaScriptEnabled of [true, false]) {
  test(`hostile text stays text, also on a dark phone, with script ${javaScriptEnabled}`, async () => {
    const { page, troubles } = await open(FILE, { javaScriptEnabled, colorScheme: "dark", viewport: { width: 390, height: 800 } });
    await picture(page, `phone-${javaScriptEnabled}`, { fullPage: true });
    assert.match(await page.locator("#findings li").first().textContent(), /pile-up was <b onclick=x>cron<\/b>.* up to 4 sessions/);
    for (const section of ["tags", "marks"]) assert.ok((await page.locator(`#${section}`).innerText()).includes(HOSTILE), section);
    assert.equal(await page.locator("img, b, link, iframe, [href], [src]").count(), 0);
    assert.match(await page.locator(".tree > ul > li > ul > li > ul > li").innerText(), /^3 waits of late/);
    const [plot, lock] = await Promise.all(["#plot", "#areas .type2"].map((part) => page.locator(part).first().boundingBox()));
    assert.ok(lock.height > plot.height / 2 && plot.width > 300);
    const { width, scheme } = await page.evaluate(() => ({
      width: document.documentElement.scrollWidth,
      scheme: getComputedStyle(document.body).color,
    }));
    assert.deepEqual([width, scheme, troubles], [390, "rgb(255, 255, 255)", []]);
  });
}

test("no other script may run", async () => {
  const { page, troubles } = await open(FILE);
  await page.evaluate(() => document.body.append(Object.assign(document.createElement("script"), { text: "document.title = 'owned'" })));
  assert.equal(await page.title(), "Where the time went");
  assert.match(String(troubles), /Content Security Policy/);
});
