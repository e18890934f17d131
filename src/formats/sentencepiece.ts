import { BinaryReader } from '@bufbuild/protobuf/wire';
import { modelError } from '../runtime/errors.ts';

export interface Piece {
  text: string;
  score: number;
  /** The same numbers as GGUF's token types. */
  type: number;
}

export interface SentencePieceModel {
  pieces: Piece[];
  isBpe: boolean;
  addsDummyPrefix: boolean;
  /** Whether it rewrites text by a table (NFKC, say) before splitting it. */
  normalizes: boolean;
}

/** Calls the handler of each known field of a protobuf message, and skips the others. */
function readFields(bytes: Uint8Array, handlers: Record<number, (reader: BinaryReader) => unknown>): void {
  const reader = new BinaryReader(bytes);
  while (reader.pos < reader.len) {
    const [field, wireType] = reader.tag();
    const handler = handlers[field];
    if (handler) handler(reader);
    else reader.skip(wireType, field);
  }
}

const BPE = 2;

export function parseSentencePiece(bytes: Uint8Array, location: string): SentencePieceModel {
  const model: SentencePieceModel = { pieces: [], isBpe: false, addsDummyPrefix: true, normalizes: false };
  const decoder = new TextDecoder('utf-8', { ignoreBOM: true });
  const readPiece = (reader: BinaryReader) => {
    const piece = { text: '', score: 0, type: 1 };
    readFields(reader.bytes(), {
      1: (field) => (piece.text = decoder.decode(field.bytes())),
      2: (field) => (piece.score = field.float()),
      3: (field) => (piece.type = field.int32()),
    });
    model.pieces.push(piece);
  };
  try {
    readFields(bytes, {
      1: readPiece,
      2: (trainer) => readFields(trainer.bytes(), { 3: (field) => (model.isBpe = field.int32() === BPE) }),
      3: (normalizer) =>
        readFields(normalizer.bytes(), {
          2: (field) => (model.normalizes = field.bytes().length > 0),
          3: (field) => (model.addsDummyPrefix = field.bool()),
        }),
    });
    if (model.pieces.length > 0) return model;
  } catch {}
  throw modelError(`${location} is not a SentencePiece model, or is damaged. Fetch it again, or add tokenizer.json.`);
}
