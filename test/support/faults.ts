// Damage as it has been published, planted in place. Each function takes any model of its format.
import * as fs from 'node:fs';
import { join } from 'node:path';
import { gguf } from '@huggingface/gguf';
import { quantize } from '../../src/index.ts';
import { editJson, scratch } from './files.ts';
import { readConfig, readTensors, writeTensors } from './folders.ts';

export const INDEX = 'model.safetensors.index.json';

export function overwrite(path, offset, bytes) {
  const file = fs.openSync(path, 'r+');
  fs.writeSync(file, bytes, 0, bytes.length, offset);
  fs.closeSync(file);
}

export async function overwriteGgufTensor(path, name, offset, bytes) {
  const { tensorInfos, tensorDataOffset } = await gguf(path, { allowLocalFile: true });
  overwrite(path, Number(tensorDataOffset + tensorInfos.find((info) => info.name === name).offset) + offset, bytes);
}

/** Rewrites a folder's shards after `change` has had its tensors. The index is left as it was. */
export function editTensors(folder, change) {
  const tensors = readTensors(folder);
  const changed = change(tensors) ?? tensors;
  for (const [file, members] of Map.groupBy(Object.entries(changed), ([, tensor]) => tensor.file))
    writeTensors(join(folder, file), Object.fromEntries(members));
}

export const zeroRows = (folder, name, first, count) =>
  editTensors(folder, (tensors) => {
    const { data, shape } = tensors[name];
    data.fill(0, (first * data.length) / shape[0], ((first + count) * data.length) / shape[0]);
  });

export function staleIndex(folder) {
  editJson(join(folder, INDEX), ({ weight_map }) => ({
    metadata: { total_size: 1 },
    weight_map: Object.fromEntries(Object.keys(weight_map).map((name) => [name, 'model-00001-of-00026.safetensors'])),
  }));
}

export function editSkipList(folder, change) {
  for (const name of ['config.json', 'quantization_config.json'].filter((name) => fs.existsSync(join(folder, name))))
    editJson(join(folder, name), (fields) => {
      const settings = fields.quantization_config ?? fields;
      settings.modules_to_not_convert = change(settings.modules_to_not_convert);
    });
}

/** A stale index, a head in floats that the config calls packed, and a packed module that the loader never converts. */
export async function plantJoyCaptionFaults(folder) {
  const tensors = readTensors(folder);
  const name = Object.keys(tensors).find((key) => key.endsWith('head.attention.out_proj.weight'));
  const [alone, packed] = [scratch(), join(scratch(), 'packed')];
  writeTensors(join(alone, 'model.safetensors'), { 'model.layers.0.self_attn.o_proj.weight': tensors[name] });
  fs.writeFileSync(join(alone, 'config.json'), '{"architectures":["LlamaForCausalLM"],"model_type":"llama"}');
  const { weights_dtype, group_size } = readConfig(folder).quantization_config;
  await quantize({ source: alone, to: `sdnq:${weights_dtype}`, groupSize: group_size, output: packed });
  editTensors(folder, (all) => {
    for (const [key, tensor] of Object.entries(readTensors(packed)))
      all[name.replace(/weight$/, key.split('.').at(-1))] = { ...tensor, file: tensors[name].file };
  });
  editSkipList(folder, (names) => names.filter((entry) => !/lm_head|head\.attention/.test(entry)));
  staleIndex(folder);
  return name;
}

export function joinWithCat(paths, output) {
  fs.writeFileSync(output, Buffer.concat(paths.map((path) => fs.readFileSync(path))));
}
