// Someone who wants to know why calls are slow or refused. In a fleet, the calls go to the other instance.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { signIn, startProxy } from "./harness.mjs";
import { follow, newPage, see } from "./person.mjs";

const CALLERS = `
  upstreams.shop.limits.rate = "5/s"
  callers.backfill.token = "backfill-token"
  callers.checkout.token = "checkout-token"
  [queue]`;

// Each caller makes so many requests side by side until the test ends, and rests after each.
function keepCalling(t, url, callers, restMs = 0) {
  const stop = new AbortController();
  t.after(() => stop.abort());
  for (const [caller, width] of Object.entries(callers)) {
    const headers = { "retryd-token": `${caller}-token`, "retryd-tenant": "acme" };
    const call = () => fetch(url, { headers, signal: stop.signal }).then((reply) => reply.text());
    const loop = async () => {
      while ((await call().catch(() => null)) !== null) await setTimeout(restMs);
    };
    Array.from({ length: width }, loop);
  }
}

test("a spent limit and the caller who spends it are found from the overview, by keyboard and on a phone", async (t) => {
  const proxy = await startProxy(() => [200], CALLERS);
  t.after(() => proxy.stop());
  const page = await newPage(t, { viewport: { width: 360, height: 700 }, colorScheme: "dark" });
  keepCalling(t, `${proxy.otherProxy}/shop/orders`, { backfill: 20 });
  // Without a rest it would get every other turn, and backfill would stand out only in the first seconds.
  keepCalling(t, `${proxy.otherProxy}/shop/orders`, { checkout: 1 }, 2000);
  await signIn(page, proxy.admin);

  await see(page, "configuration allows 5 requests a second");
  await see(page, "The caller “backfill” now asks for");
  await page.getByRole("link", { name: "See the callers of shop" }).press("Enter");
  await page.locator(".limit").filter({ hasText: "Holds calls back" }).locator("svg path.first[d*=L]").waitFor({ state: "attached" });
  await page.getByRole("row").filter({ hasText: /backfill.*acme.*interactive.*A configured limit/ }).waitFor();
  const widths = [await page.evaluate(() => document.documentElement.scrollWidth)];
  await follow(page, /^Callers$/);
  await page.getByRole("row").filter({ hasText: /checkout.*of the last minute's requests/ }).waitFor();
  widths.push(await page.evaluate(() => document.documentElement.scrollWidth));
  assert.deepEqual(widths, [360, 360]);
});

test("an open overview turns red in an outage, and green after it", async (t) => {
  let status = 200;
  const proxy = await startProxy(() => [status], CALLERS);
  t.after(() => proxy.stop());
  const page = await newPage(t);
  keepCalling(t, `${proxy.otherProxy}/shop/orders`, { checkout: 1 });
  await signIn(page, proxy.admin);
  await see(page, "Nothing needs attention");
  await page.mouse.move(0, 0);

  status = 503;
  await page.locator(".trouble.bad").filter({ hasText: "503 Service Unavailable" }).first().waitFor();
  status = 200;
  await see(page, "Nothing needs attention");
});
