import type { View } from '../checkpoint/view.ts';
import type { TypeName } from '../codecs/types.ts';
import { type BlockEncoding, blocks, type Importance } from './blocks.ts';
import type { EncodingKind } from './encoder.ts';
import { type SdnqEncoding, sdnq } from './sdnq/encoding.ts';

/** How a tensor is to be stored. It is plain data, so a worker can be sent it. */
export type Encoding = BlockEncoding | SdnqEncoding;

const KINDS = { blocks, sdnq };

export const kindOf = (encoding: Encoding) => KINDS[encoding.kind] as EncodingKind<Encoding>;

export function asBlocks(view: View, type: TypeName, importance?: Importance): BlockEncoding {
  return { kind: 'blocks', type, copies: view.kind === 'stored' && view.type === type, importance };
}
