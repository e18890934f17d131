// What repairing writes: the files that change, or all of them for a copy.
import { basename, join } from 'node:path';
import { ownerOf } from '../../checkpoint/names.ts';
import { bytesView } from '../../checkpoint/view.ts';
import { type Examination, withRightPrefixes } from '../../checks/examine.ts';
import type { Fault } from '../../checks/fault.ts';
import type { SdnqFault } from '../../checks/sdnq.ts';
import { asBlocks } from '../../encoders/index.ts';
import type { OutputPlan } from '../../engine/plan.ts';
import type { InputFile } from '../../io/input-file.ts';
import { listOf } from '../../runtime/errors.ts';
import type { Weight } from '../../sources/weight.ts';
import { folderPlan, plainTensor } from '../folder/plan.ts';
import { type FolderTensor, indexFile, layOutShard, wholeFile } from '../folder/shards.ts';
import { bundleOf, copyOf, planCopy } from './bundle.ts';
import { extendQuantizationList } from './json-files.ts';

type Examined = Examination & Required<Pick<Examination, 'checkpoint'>>;

export interface Mending {
  /** Writes into one folder, under the names that the files are to have. */
  plan: OutputPlan;
  /** The source's files that must go, and that nothing replaces. */
  removed: string[];
  changes: string[];
}

const has = (faults: Fault[], kind: Fault['kind']) => faults.some((fault) => fault.kind === kind);

async function mendGguf({ checkpoint, faults }: Examined, path: string, copiesAll: boolean): Promise<Mending> {
  const { files, name } = checkpoint;
  if (!has(faults, 'splits') && !copiesAll)
    return { plan: folderPlan('repair', path, [], [], []), removed: [], changes: [] };
  const isFile = /\.gguf$/i.test(path);
  const plan = planCopy(
    await bundleOf(checkpoint),
    isFile ? path : join(path, files.length > 1 ? `${name}.gguf` : (files[0] as string)),
    'as they are',
  );
  const written = plan.files.map((file) => basename(file.path));
  const changes = has(faults, 'splits') ? [`Wrote ${listOf(written)} with the right numbering of parts.`] : [];
  return {
    plan: isFile ? plan : { ...plan, path, isFolder: true },
    removed: files.filter((old) => !written.includes(old)),
    changes,
  };
}

/** Each shard's tensors as they should be, and whether that differs from what it holds. */
function mendedShards({ checkpoint, component, faults }: Examined) {
  const stranded = new Set(faults.filter(({ kind }) => kind === 'stranded').map(({ tensor = '' }) => ownerOf(tensor)));
  const shards = Map.groupBy(withRightPrefixes(checkpoint).tensors.values(), ({ file }) => file);
  return [...shards].map(([file, stored]) => {
    const tensors = stored.flatMap((tensor): FolderTensor[] => {
      if (!stranded.has(ownerOf(tensor.name))) return [copyOf(tensor)];
      const weight = component?.weights.get(tensor.name);
      return weight ? [plainTensor(weight as Weight, weight.type)] : [];
    });
    return {
      file,
      tensors,
      notes: stored[0]?.notes,
      changes: stored.some(({ name }) => stranded.has(ownerOf(name)) || !checkpoint.tensors.has(name)),
    };
  });
}

async function mendFolder(examined: Examined, path: string, copiesAll: boolean): Promise<Mending> {
  const { checkpoint, faults } = examined;
  const bundle = await bundleOf(checkpoint, (name) => copiesAll || /^(quantization_)?config\.json$/i.test(name));
  const before = new Map(bundle.sideFiles);
  const tensorsOf = (kind: Fault['kind']) =>
    faults.filter((fault) => fault.kind === kind).map(({ tensor = '' }) => tensor);
  // Once a module is floats again, the loader must not convert it either.
  const entries = [
    ...faults.flatMap((fault) => (fault as SdnqFault).entries ?? []),
    ...tensorsOf('stranded').flatMap((name) => examined.component?.modules.spellingsOf(name) ?? []),
  ];
  extendQuantizationList(bundle, 'modules_to_not_convert', entries);
  const spelled = (name: string) => (copiesAll ? name : (checkpoint.folder.spelling(name) ?? name));
  const files = [...bundle.sideFiles]
    .filter(([name, bytes]) => copiesAll || bytes !== before.get(name))
    .map(([name, bytes]) => wholeFile(join(path, spelled(name)), bytes));

  const shards = mendedShards(examined);
  const tensors = shards.flatMap(({ file, tensors, notes, changes }) => {
    if (!changes && !copiesAll) return [];
    const place = join(path, file.name);
    const shard = changes ? layOutShard(place, tensors, files.length, notes) : wholeCopy(place, file, files.length);
    files.push(shard.file);
    return shard.tensors;
  });
  const indexName = checkpoint.index?.name ?? `${shards[0]?.file.name.replace(/[-_]\d+-of-\d+/, '')}.index.json`;
  const writesIndex = shards.length > 1 || (!!checkpoint.index && /-of-\d+\./.test(shards[0]?.file.name ?? ''));
  const indexChanges = has(faults, 'index') || (writesIndex && shards.some(({ changes }) => changes));
  if (writesIndex && (indexChanges || copiesAll))
    files.push(
      indexFile(
        join(path, indexName),
        shards.map(({ file, tensors }) => [file.name, tensors]),
      ),
    );

  const changes = [
    has(faults, 'prefix') && `Took the wrong prefix off ${listOf(tensorsOf('prefix'))} and its like.`,
    has(faults, 'stranded') && `Decoded ${listOf(tensorsOf('stranded'), 4)} to floats.`,
    has(faults, 'skip-list') && `Added ${listOf(tensorsOf('skip-list'), 4)} to modules_to_not_convert.`,
    indexChanges &&
      (writesIndex
        ? `Wrote ${indexName} from the shards' own headers.`
        : `Removed ${indexName}: the weights are one file.`),
  ];
  return {
    plan: folderPlan('repair', path, copiesAll ? [path] : [], files, tensors),
    removed: indexChanges && !writesIndex ? [indexName] : [],
    changes: changes.filter((text) => text !== false),
  };
}

function wholeCopy(path: string, file: InputFile, number: number) {
  const view = bytesView({ file, offset: 0, bytes: file.size });
  const tensor = {
    name: file.name,
    shape: [file.size],
    view,
    encoding: asBlocks(view, 'U8'),
    places: [{ file: number, offset: 0 }],
  };
  return { file: { path, size: file.size, header: new Uint8Array() }, tensors: [tensor] };
}

export const planMending = (examined: Examined, path: string, copiesAll: boolean) =>
  (examined.checkpoint.metadata ? mendGguf : mendFolder)(examined, path, copiesAll);
