import { basename } from 'node:path';
import type { OutputPlan } from '../../engine/plan.ts';
import type { Folder } from '../../io/folder.ts';
import type { Network } from '../../models/forward/network.ts';
import { readNetwork } from '../../models/forward/read-network.ts';
import type { Context } from '../../runtime/events.ts';
import { sourceAt } from '../../sources/source.ts';
import { ggufSourceOf } from '../../targets/gguf/source.ts';
import type { Feedback } from './feedback.ts';

/** An output that is still being written, read as any model is. So later layers see just what a loader will decode. */
export async function writtenNetwork(
  plan: OutputPlan,
  folder: Folder,
  { network }: Feedback,
  context: Context,
): Promise<Network> {
  const quiet = { signal: context.signal, emit() {} };
  const file = plan.isFolder ? undefined : basename(plan.files[0]?.path ?? '');
  const source = await sourceAt({ folder, file, name: network.name }, undefined, quiet);
  const model = await ggufSourceOf(source, { mmproj: false, withoutTokenizer: true }, quiet);
  return readNetwork(network.name, model, network.context, source.inputs());
}
