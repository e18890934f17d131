// Exits with 0 if there is a hardware GPU.
import { findGpu } from './adapter.ts';

const gpu = await findGpu();
process.exit(typeof gpu === 'string' || gpu.isSoftware ? 1 : 0);
