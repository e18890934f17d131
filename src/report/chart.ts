import { printable } from '../cli/printable.ts';

// The bundle loads in a fraction of the time and memory that the package's modules take, but has no types of its own.
const { init }: typeof import('echarts') = await import('echarts/dist/echarts.esm.min.mjs' as string);

export interface SizePoint {
  bytes: number;
  /** KL divergence, unless the chart is told that it measures something else. */
  value: number;
  /** Written above the point. */
  label?: string | undefined;
}

export interface SizeSeries {
  name: string;
  points: readonly SizePoint[];
}

export interface ChartOptions {
  /** The title of the vertical axis. */
  measure?: string;
  /** False leaves out the line through each series' points. */
  joined?: boolean;
}

/** Told apart with any colour vision, and by shape without it. */
const COLOURS = ['#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#56b4e9'];
const SYMBOLS = ['circle', 'diamond', 'triangle', 'rect'];
/** Room for the labels of the outermost points, as a share of the range. */
const MARGIN = 0.12;
const [WIDTH, HEIGHT] = [760, 420];
const LONGEST_LABEL = 48;

function linearAxis(values: number[]) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const nearsZero = least <= MARGIN * (most - least);
  const margin = `${100 * MARGIN}%`;
  return { type: 'value', scale: !nearsZero, boundaryGap: [nearsZero ? 0 : margin, margin] };
}

/** The end of a long label is kept, since that is where paths differ. */
function shortened(label = ''): string {
  const characters = [...printable(label)];
  return characters.length > LONGEST_LABEL ? `…${characters.slice(1 - LONGEST_LABEL).join('')}` : characters.join('');
}

/** Moves a label off the edge and off others. Without a browser widths are guessed, so it allows for a wider font. */
function placeLabel({ labelRect: { x, width } }: { labelRect: { x: number; width: number } }) {
  const [left, right] = [x - width / 8, x + width + width / 8];
  return { dx: Math.max(0, -left) - Math.max(0, right - WIDTH), moveOverlap: 'shiftY' };
}

/** A whole SVG document of file size against KL divergence. Points that are not finite are left out. */
export function sizeAgainstKl(
  series: readonly SizeSeries[],
  { measure = 'KL divergence (nats)', joined = true }: ChartOptions = {},
): string {
  const drawn = series.map(({ name, points }) => ({
    name,
    points: points.filter(({ bytes, value }) => Number.isFinite(bytes + value)).sort((a, b) => a.bytes - b.bytes),
  }));
  const all = drawn.flatMap(({ points }) => points);
  const [unit, bytesInUnit] = all.some(({ bytes }) => bytes >= 2e9) ? ['GB', 1e9] : ['MB', 1e6];
  const values = all.map(({ value }) => value);
  // KL falls by a like factor with each bit, but zero has no logarithm.
  const isLogarithmic = Math.min(...values) > 0 && Math.max(...values) > 10 * Math.min(...values);
  const axis = { nameLocation: 'middle', nameTextStyle: { fontSize: 13 }, axisLine: { onZero: false } };
  const chart = init(null, null, { renderer: 'svg', ssr: true, width: WIDTH, height: HEIGHT });
  try {
    chart.setOption({
      animation: false,
      backgroundColor: '#fff',
      color: COLOURS,
      textStyle: { fontFamily: 'sans-serif' },
      legend: { show: drawn.length > 1, top: 6, itemGap: 32 },
      grid: { left: 72, right: 36, top: drawn.length > 1 ? 52 : 30, bottom: 52 },
      xAxis: {
        ...axis,
        ...linearAxis(all.map(({ bytes }) => bytes / bytesInUnit)),
        name: `File size (${unit})`,
        nameGap: 30,
      },
      yAxis: {
        ...axis,
        ...(isLogarithmic ? { type: 'log', minorSplitLine: { show: true } } : linearAxis(values)),
        name: measure,
        nameGap: 50,
      },
      series: drawn.map(({ name, points }, index) => ({
        type: joined ? 'line' : 'scatter',
        name: printable(name),
        silent: true,
        symbol: SYMBOLS[index % SYMBOLS.length],
        symbolSize: 10,
        data: points.map(({ bytes, value }) => [bytes / bytesInUnit, value]),
        label: {
          show: true,
          position: 'top',
          color: '#1b1f24',
          // A function, since a string would be read as a template.
          formatter: ({ dataIndex }: { dataIndex: number }) => shortened(points[dataIndex]?.label),
        },
        labelLayout: placeLabel,
      })),
    });
    return chart.renderToSVGString();
  } finally {
    chart.dispose();
  }
}
