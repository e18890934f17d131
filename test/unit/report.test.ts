import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { diff, evaluate, quantize } from '../../src/index.ts';
import { operate } from '../../src/operations/operation.ts';
import { sizeAgainstKl } from '../../src/report/chart.ts';
import { commandLine } from '../../src/report/command.ts';
import { checkReportPath, writeWhole } from '../../src/report/file.ts';
import { layOut } from '../../src/report/layout.ts';
import { tensorMap } from '../../src/report/map.ts';
import { readStoredModel } from '../../src/report/stored-model.ts';
import { runCli } from '../support/cli.ts';
import { editJson, scratch } from '../support/files.ts';
import { useHub } from '../support/mock-hub.ts';
import { writeMixtral } from '../support/models.ts';
import { reportScene, SMALL, writeReport } from '../support/reports.ts';

describe('the command', () => {
  test('has each kind of option as the command line takes it', () => {
    const options = {
      source: 'model',
      to: ['q4_k_m', 'sdnq:uint4'],
      tensorType: ['attn_q=q8_0', 'ffn=q6_k'],
      tokenEmbeddingType: 'q8_0',
      overrideKv: ['tokenizer.ggml.add_bos_token=bool:false'],
      pruneLayers: [20, 21],
      includeWeights: [],
      mmproj: false,
      groupSize: -1,
      dynamic: true,
      sdnq: { use_hadamard: true, name: '1' },
      someLaterOption: 3.4,
      force: false,
      lora: undefined,
      signal: new AbortController().signal,
      onEvent() {},
    };
    expect(commandLine('quantize', options)).toBe(
      'bitpress quantize model --to q4_k_m,sdnq:uint4 --tensor-type attn_q=q8_0 --tensor-type ffn=q6_k ' +
        '--token-embedding-type q8_0 --override-kv tokenizer.ggml.add_bos_token=bool:false --prune-layers 20,21 ' +
        `--no-mmproj --group-size=-1 --dynamic --sdnq use_hadamard=true --sdnq 'name="1"' --some-later-option 3.4`,
    );
    expect(commandLine('quantize', { source: '-a', mmproj: true })).toBe('bitpress quantize ./-a');
  });

  test.skipIf(process.platform === 'win32')('gives a shell the same words back', () => {
    const source = ["it's", 'a b', '$HOME', '*', '', 'a\nb', '~', '#', 'a;b', '\\', '"é"', '{a,b}'];
    const words = execFileSync('sh', ['-c', `printf '%s|' ${commandLine('eval', { source })}`], { encoding: 'utf8' });
    expect(words.split('|')).toEqual(['bitpress', 'eval', ...source, '']);
  });

  test.each([
    [{ queue: 'redis://me:hunter2@host:6379/1' }, " --queue 'redis://***@host:6379/1'"],
    [{ queue: 'rediss://:p@ss/w#rd@host' }, " --queue 'rediss://***@host'"],
    [{ queue: 'redis://host?db=1&password=hunter2' }, " --queue 'redis://host?db=1&password=***'"],
    [{ queue: 'redis://host:6379' }, ' --queue redis://host:6379'],
    [{ lora: 'owner/name@main' }, ' --lora owner/name@main'],
    [{ lora: `hf_${'a'.repeat(34)}` }, " --lora '***'"],
    [{ token: 'hunter2', accessToken: 'hunter2' }, ''],
  ])('shows no secret of %o', (options, shown) => {
    expect(commandLine('quantize', { source: 'm', ...options })).toBe(`bitpress quantize m${shown}`);
  });
});

describe('the map', () => {
  test.each([
    ['blk.12.ffn_up_exps.weight', 'blk.*', '12', 'ffn_up_exps'],
    ['v.blk.3.attn_q.weight', 'v.blk.*', '3', 'attn_q'],
    ['h.0.attn.c_attn.weight', 'h.*', '0', 'attn.c_attn'],
    ['model.layers.7.mlp.experts.63.up_proj.weight', 'model.layers.*', '7', 'mlp.experts.*.up_proj'],
    ['encoder.block.2.layer.1.DenseReluDense.wi.weight', 'encoder.block.*', '2', 'layer.1.DenseReluDense.wi'],
    ['transformer/transformer_blocks.4.ff.net.0.proj.weight', 'transformer/transformer_blocks.*', '4', 'ff.net.0.proj'],
    ['unet/up_blocks.1.attentions.2.attn1.to_out.0.weight', 'unet/up_blocks.*.attentions.*', '1.2', 'attn1.to_out.0'],
  ])('places %s', (name, stack, layer, role) => {
    expect(layOut([{ name }, { name: 'output.weight' }])).toEqual({
      stacks: [{ name: stack, roles: [role], layers: [{ name: layer, cells: [[{ name }]] }] }],
      others: [{ name: 'output.weight' }],
    });
  });

  const matrix = (name, error = 0.1) => ({ name, shape: [8, 8], type: 'uint4', bytes: 32, error });

  test('folds 46,848 experts into a cell for each layer and role, which shows the worst', () => {
    const tensors = Array.from({ length: 61 * 256 * 3 }, (_, at) =>
      matrix(`model.layers.${at % 61}.mlp.experts.${Math.floor(at / 183)}.w${Math.floor(at / 61) % 3}.weight`),
    );
    tensors[20_000].error = 0.75;
    const { text } = tensorMap(tensors);
    expect(text.match(/<td title="256 tensors/g)).toHaveLength(183);
    expect(text).toMatch(new RegExp(`such as ${RegExp.escape(tensors[20_000].name)}[^/]+/span>[^/]+>75.0%`));
    expect(text.length).toBeLessThan(100_000);
  });

  test('lists names that form no grid, and does not square their number', () => {
    const { text } = tensorMap(Array.from({ length: 500 }, (_, at) => matrix(`blk.${at}.role${at}.weight`)));
    expect(text.match(/<td/g)).toHaveLength(500);
  });
});

describe("a model's files", () => {
  const read = (address, against) =>
    operate({}, (operation) => readStoredModel(address, { against, threads: 1 }, operation));

  test.each(['q4_k_m', 'sdnq:uint4'])('give the types, sizes and errors that quantize gave for %s', async (to) => {
    const { source, at } = reportScene();
    const options = to === 'q4_k_m' ? {} : { sdnq: { modules_dtype_dict: { int8: ['down_proj'] } } };
    const [output] = (await quantize({ source, to, output: at('out'), ...options })).outputs;
    const { tensors, bytes } = await read(output.path, source);
    expect(new Set(tensors.map(({ type }) => type)).size).toBe(3);
    expect(bytes).toBe(fs.statSync(to === 'q4_k_m' ? output.path : join(output.path, 'model.safetensors')).size);
    const byName = (list) => list.toSorted((a, b) => a.name.localeCompare(b.name));
    expect(byName(tensors)).toEqual(
      byName(output.tensors).map((tensor) => ({ ...tensor, error: expect.closeTo(tensor.error, 4) })),
    );
  });

  test('keep their own names and types against a GGUF original, whose experts are stacked', async () => {
    const at = (name) => join(folder, name);
    const folder = scratch();
    writeMixtral(at('moe'), 64);
    await quantize({ source: at('moe'), to: 'f32', output: at('moe.gguf') });
    await quantize({ source: at('moe'), to: 'sdnq:uint4', output: at('sdnq') });
    const { distances } = await diff({ a: at('moe.gguf'), b: at('sdnq') });
    const { tensors } = await read(at('sdnq'), at('moe.gguf'));
    expect(tensors.find(({ name }) => name.endsWith('1.self_attn.q_proj.weight'))).toMatchObject({
      type: 'uint4',
      error: distances.find(({ name }) => name === 'blk.1.attn_q.weight').error,
    });
    expect(tensors.filter(({ error }) => error === undefined)).toEqual([]);
  });
});

describe('the path', () => {
  test('is refused when it would do harm, before any layer is run', async () => {
    const { source, text, at } = reportScene();
    fs.copyFileSync(text, at('text.html'));
    fs.linkSync(at('tiny/config.json'), at('link.html'));
    fs.mkdirSync(at('folder.html'));
    for (const [options, message] of [
      [{ report: at('missing/r.html') }, /folder .*missing does not exist/],
      [{ report: at('text.txt/r.html') }, /text.txt is a file/],
      [{ report: at('text.html') }, /exists. Add --force/],
      [{ report: at('text.html'), text: at('text.html'), force: true }, /is the input .*text.html/],
      [{ report: at('link.html'), force: true }, /is the input .*config.json/],
      [{ report: at('folder.html'), force: true }, /not a regular file/],
      [{ report: at('model.gguf') }, /needs the name of an .html file/],
      [{ force: true }, /applies to --report only/],
    ]) {
      const events = [];
      const call = evaluate({ source, text, ...SMALL, ...options, onEvent: (event) => events.push(event) });
      await expect(call).rejects.toMatchObject({ kind: 'usage', message: expect.stringMatching(message) });
      expect(events.filter(({ type }) => type === 'progress')).toEqual([]);
    }
  });

  test('may lie in a folder that the job will make, but may not be the output', async () => {
    const { source, at } = reportScene();
    const check = async (to, output, report) => {
      const options = { source, to, output: at(output), report: at(report), force: true };
      return checkReportPath(options, [], (await quantize({ ...options, report: undefined, dryRun: true })).outputs);
    };
    expect(await check('hf:f16', 'new/out', 'new/out/r.html')).toBe(at('new/out/r.html'));
    await expect(check('hf:f16', 'new/out', 'new/o/r.html')).rejects.toThrow(/does not exist/);
    await expect(check('hf:f16', 'r.html', 'r.html')).rejects.toThrow(/is the output itself/);
    await expect(check('q8_0', 'r.html', 'tiny/../r.html')).rejects.toThrow(/is the output itself/);
  });

  test('of an earlier report is taken again, and that of another file with force', async () => {
    const { source, at, report } = reportScene();
    const result = await quantize({ source, to: 'q8_0', output: at('out.gguf') });
    fs.writeFileSync(report, '<!doctype html>mine');
    await writeReport({ source, to: 'q8_0', report, force: true }, result);
    await writeReport({ source, to: 'second', report }, result);
    expect(fs.readFileSync(report, 'utf8')).toContain('--to second');
  });

  test('is left alone by a write that fails', () => {
    const folder = scratch();
    writeWhole(join(folder, 'r.html'), 'earlier');
    expect(() => writeWhole(join(folder, 'r.html'), undefined)).toThrow();
    fs.mkdirSync(join(folder, 'taken.html'));
    expect(() => writeWhole(join(folder, 'taken.html'), 'page')).toThrow();
    expect(fs.readdirSync(folder)).toEqual(['r.html', 'taken.html']);
    expect(fs.readFileSync(join(folder, 'r.html'), 'utf8')).toBe('earlier');
  });
});

test('the chart is an SVG document, with a logarithmic axis only for positive values that spread', () => {
  const textsOf = (values) => {
    const points = values.map((value, at) => ({ bytes: (at + 1) * 3e9, value, label: `{c} <${at}>` }));
    const svg = sizeAgainstKl([
      { name: 'ours & best', points },
      { name: 'theirs', points: [] },
    ]);
    expect(svg).toMatch(/^<svg [^>]*xmlns="http:\/\/www.w3.org\/2000\/svg"/);
    expect(svg).not.toContain('NaN');
    return [...svg.matchAll(/>([^<]+)<\/text>/g)].map(([, text]) => text);
  };
  expect(textsOf([0.5, 0.002, Number.NaN])).toEqual(
    expect.arrayContaining(['0.001', '0.01', '0.1', 'File size (GB)', 'ours &amp; best', '{c} &lt;1&gt;']),
  );
  expect(textsOf([0.5, 0])).toEqual(expect.arrayContaining(['0', '0.2', '{c} &lt;1&gt;']));
});

test('eval --report without an original charts perplexity, and leaves nothing else behind', async () => {
  const { folder } = reportScene();
  const flags = '--text text.txt --context 32 --device cpu --report r.html';
  const { status, stdout, stderr } = await runCli(['eval', 'tiny', ...flags.split(' '), '--json'], { cwd: folder });
  expect([status, stderr]).toEqual([0, expect.stringMatching(/Wrote the report .*r.html/)]);
  const page = fs.readFileSync(join(folder, 'r.html'), 'utf8');
  expect(page).toContain(`<pre>bitpress eval tiny ${flags}</pre>`);
  expect(page).toContain(`<td>${JSON.parse(stdout).perplexity.toFixed(4)} ±`);
  expect(page).toContain('>Perplexity</text>');
  expect(page).not.toContain('class="error"');
  expect(fs.readdirSync(folder)).toEqual(['r.html', 'text.txt', 'tiny']);
});

test('an original that cannot be paired costs the errors, not the scores', async () => {
  const { source, text, at, report } = reportScene();
  await quantize({ source, to: 'q8_0', output: at('q8.gguf') });
  editJson(at('tiny/config.json'), (config) => ({ ...config, architectures: ['Unheard'], model_type: 'unheard' }));
  const result = await evaluate({ source: at('q8.gguf'), against: source, family: 'llama', text, report, ...SMALL });
  expect(result.notices.join()).toMatch(/report shows no errors for .*q8.gguf/);
  expect(fs.readFileSync(report, 'utf8')).toContain(`<td>${result.kl.toPrecision(3)} ±`);
});

test('an original on the Hub gives the errors too', async () => {
  const { source, text, at, report } = reportScene();
  const { outputs } = await quantize({ source, to: 'q4_0', output: at('q4.gguf') });
  await useHub(source);
  await evaluate({ source: at('q4.gguf'), against: 'test/model', text, report, ...SMALL });
  const { error } = outputs[0].tensors.find(({ name }) => name === 'blk.1.ffn_up.weight');
  const page = fs.readFileSync(report, 'utf8');
  expect(page).toContain('<h1>q4.gguf against model</h1>');
  expect(page).toMatch(new RegExp(`blk.1.ffn_up.weight[^/]+>Q4_0</span>[^/]+>${(100 * error).toPrecision(3)}%`));
});
