import { execFileSync } from "node:child_process";
import { after } from "node:test";

import { chromium } from "playwright-core";

const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
after(() => browser.close());

/** A page, and all that it requested, logged as an error or threw. */
export async function open(file, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1100, height: 900 }, ...options });
  const troubles = [];
  page.on("request", (request) => request.isNavigationRequest() || troubles.push(request.url()));
  page.on("console", (message) => message.type() === "error" && troubles.push(message.text()));
  page.on("pageerror", (error) => troubles.push(String(error)));
  await page.goto(`file://${file}`);
  return { page, troubles };
}

export async function picture(page, name, options = {}) {
  if (process.env.WAITACCUM_PICTURES) await page.screenshot({ path: `${process.env.WAITACCUM_PICTURES}/${name}.png`, ...options });
}

export const rowOf = (page, section, name) => page.locator(`#${section} tbody > tr:first-child`, { hasText: name });

export async function waits(page, event) {
  const counts = await rowOf(page, "events", event).locator("td:nth-child(6)").allTextContents();
  return Number(counts[0]?.replace(",", "") ?? 0);
}
