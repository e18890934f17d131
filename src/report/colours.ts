// The scales are the same on every page, so that two maps can be held side by side. All are light enough for dark text.

/** Where a value lies between two others, from 0 to 1 by its logarithm. */
const shareOf = (value: number, least: number, most: number) =>
  Math.min(1, Math.log(Math.max(value, least) / least) / Math.log(most / least));

const oklch = (lightness: number, chroma: number, hue: number) =>
  `oklch(${lightness.toFixed(2)} ${chroma.toFixed(3)} ${hue.toFixed()})`;

/** From violet for the narrowest types through blue to green, and grey for floats. */
export function bitsColour(bits: number): string {
  if (!(bits < 15)) return oklch(0.93, 0, 0);
  const share = shareOf(bits, 2, 8.5);
  return oklch(0.72 + 0.22 * share, 0.11 - 0.04 * share, 330 - 200 * share);
}

const heat = (share: number) => oklch(0.99 - 0.29 * share ** 1.5, 0.17 * share, 105 - 80 * share);

/** An error that is not a number counts as the worst. */
export const errorColour = (error: number) => heat(Number.isNaN(error) ? 1 : shareOf(error, 0.005, 0.5));

/** A cell's KL has no natural scale, so this one is relative to the map's largest. */
export const klColour = (kl: number, largest: number) => heat(largest > 0 ? shareOf(kl, largest / 100, largest) : 0);
