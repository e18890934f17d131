import type { View } from '../checkpoint/view.ts';
import type { TypeName } from '../codecs/types.ts';
import { sum } from '../runtime/sizes.ts';
import { type BlockEncoding, blocks, type Importance } from './blocks.ts';
import type { EncodingKind } from './encoder.ts';
import { type QuipEncoding, quip } from './quip.ts';
import { type SdnqEncoding, sdnq } from './sdnq/encoding.ts';
import { type Steered, steeredKind } from './steered.ts';

/** How a tensor is to be stored. It is plain data, so a worker can be sent it. */
export type Encoding = PlainEncoding | SteeredEncoding;
export type PlainEncoding = BlockEncoding | SdnqEncoding | QuipEncoding;
export type SteeredEncoding = Steered<PlainEncoding>;

export function kindOf(encoding: Encoding): EncodingKind<Encoding> {
  return KINDS[encoding.kind] as EncodingKind<Encoding>;
}

const KINDS = { blocks, sdnq, quip, steered: steeredKind<Encoding>(kindOf) };

export function asBlocks(view: View, type: TypeName, importance?: Importance): BlockEncoding {
  return { kind: 'blocks', type, copies: view.kind === 'stored' && view.type === type, importance };
}

export const dataBytes = ({ encoding, view }: { encoding: Encoding; view: View }) =>
  sum(kindOf(encoding).parts(encoding, view), ({ bytes }) => bytes);
