// Reports as Chromium shows them. BITPRESS_SCREENSHOTS names a folder for pictures of them.
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { type Browser, chromium } from 'playwright-core';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { evaluate, quantize } from '../../src/index.ts';
import { writeMixtral } from '../support/models.ts';
import { reportScene, SMALL, writeReport } from '../support/reports.ts';
import { installChromium } from './chromium.ts';

let browser: Browser;
beforeAll(async () => {
  browser = await chromium.launch({ executablePath: installChromium(), args: ['--disable-gpu', '--disable-quic'] });
});
afterAll(() => browser?.close());

/** Opens a report, and checks what holds for all: one request, no complaint, nothing active and nothing cut off. */
async function open(report: string, picture: string) {
  const page = await browser.newPage({ viewport: { width: 1200, height: 800 }, offline: true });
  const heard: string[] = [];
  page.on('request', (request) => heard.push(request.url()));
  page.on('console', (message) => heard.push(message.text()));
  await page.goto(pathToFileURL(report).href);
  const folder = process.env.BITPRESS_SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${picture}.png`), fullPage: true });
  expect(heard).toEqual([page.url()]);
  expect(await page.locator('script, img, iframe, a, link, i').count()).toBe(0);
  const chart = await page.locator('svg').boundingBox();
  for (const text of await page.locator('svg text').all()) {
    const { x, y, width } = await text.boundingBox();
    expect(x >= chart.x && y >= chart.y && x + width <= chart.x + chart.width, await text.textContent()).toBe(true);
  }
  await page.setViewportSize({ width: 400, height: 800 });
  expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(400);
  return page;
}

/** The texts in one cell of a model's first table, found by its headings as a reader would. */
async function cellAt(page, model: number, layer: number, role: string) {
  const table = page.locator('.model').nth(model).locator('table').first();
  const column = (await table.locator('thead th').allTextContents()).indexOf(role);
  return table.locator(`tbody tr:nth-child(${layer + 1}) > :nth-child(${column + 1}) span`).allTextContents();
}

const percent = (share: number) => `${(100 * share).toPrecision(3)}%`;

test("eval's report has each model's cells, and its point where its size and KL put it", async () => {
  const { source, text, at, report } = reportScene();
  const { outputs } = await quantize({ source, to: ['q2_k', 'q4_k_m', 'q8_0', 'sdnq:uint4'], output: at('out') });
  const paths = outputs.map(({ path }) => path);
  const { models } = await evaluate({ source: paths, against: source, text, report, ...SMALL });
  const page = await open(report, 'eval');

  for (const [model, name, role] of [
    [0, 'blk.1.attn_v.weight', 'attn_v'],
    [1, 'blk.1.ffn_down.weight', 'ffn_down'],
    [3, 'model.layers.1.mlp.up_proj.weight', 'mlp.up_proj'],
  ]) {
    const { type, error } = outputs[model].tensors.find((tensor) => tensor.name === name);
    expect(await cellAt(page, model, 1, role)).toEqual([type, percent(error)]);
  }
  expect(await page.locator('.figures tbody tr').nth(2).textContent()).toContain(models[1].kl.toPrecision(3));

  const dots = await page.locator('svg path[ecmeta_data_index]').all();
  const places = await Promise.all(dots.map((dot) => dot.boundingBox()));
  const spread = (values: number[]) => values.map((value) => (value - values[0]) / (values[3] - values[0]));
  const spreadLike = (values: number[]) => spread(values).map((share) => expect.closeTo(share, 1));
  expect(spread(places.map(({ x }) => x))).toEqual(spreadLike(outputs.map(({ bytes }) => bytes)));
  expect(spread(places.map(({ y }) => y))).toEqual(spreadLike(models.map(({ kl }) => Math.log(kl))));
});

test("quantize's report folds experts, and says that its KL is predicted", async () => {
  const { at, report } = reportScene();
  writeMixtral(at('moe'), 96);
  const options = { source: at('moe'), to: ['q3_k_m', 'sdnq:uint4'], output: at('out') };
  const result = await quantize(options);
  for (const [index, output] of result.outputs.entries()) {
    output.predictedKl = 0.2 / (index + 1);
    output.target = `${'a/long/label/'.repeat(9)}${output.target}`;
    for (const tensor of output.tensors) tensor.predictedKl = tensor.name.includes('w1') ? 0.001 : tensor.error / 100;
  }
  await writeReport({ ...options, report }, result);
  const page = await open(report, 'quantize');

  const experts = result.outputs[1].tensors.filter(({ name }) => /layers\.1\..*w1/.test(name));
  expect(await cellAt(page, 1, 1, 'block_sparse_moe.experts.*.w1')).toEqual([
    'uint4',
    percent(Math.max(...experts.map(({ error }) => error))),
    '8.0e-3',
  ]);
  const fallback = result.outputs[0].tensors.find(({ name }) => name === 'blk.0.ffn_down_exps.weight');
  expect((await cellAt(page, 0, 0, 'ffn_down_exps'))[0]).toBe(`${fallback.type}*`);
  expect(await page.locator('svg text').allTextContents()).toContain('Predicted KL divergence (nats)');
});

test('names stay text', async () => {
  const name = `"'><i>&amp;</pre></svg><script>{b}`;
  const shapes = Object.fromEntries(
    [`${name}.0.${name}.weight`, `${name}\u202e.weight`].map((tensor) => [tensor, [4, 4]]),
  );
  const { source, at, report } = reportScene({ shapes, edit() {} });
  const result = await quantize({ source, to: 'hf:f16', output: at('out') });
  result.model = name;
  Object.assign(result.outputs[0], { target: name, predictedKl: 0.1 });
  await writeReport({ source: name, to: 'hf:f16', report }, result);
  const page = await open(report, 'names');

  expect(await page.title()).toBe(`${name}, quantized`);
  expect(await page.locator('pre').textContent()).toContain(name.slice(2));
  expect(await page.locator('svg text').allTextContents()).toContain(name);
  expect(await page.locator('.map th, .map caption').allTextContents()).toEqual(
    expect.arrayContaining([`${name}.*`, name, `${name}\\u202e.weight`]),
  );
  expect(await page.locator('.map td').first().getAttribute('title')).toContain(`${name}.0.${name}.weight`);
});
