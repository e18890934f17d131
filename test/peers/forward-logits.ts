// Prints our last logits for each [source, ids] on a device. A GPU's driver is chosen as a process starts.
import { lastLogits } from '../support/devices.ts';

const answers = [];
for (const [source, ids] of JSON.parse(process.argv[3]))
  answers.push(await lastLogits(source, ids, process.argv[2]).catch(String));
console.log(JSON.stringify(answers));
