import { defineConfig } from 'vitest/config';

const shared = { setupFiles: ['test/support/setup.ts'] };

export default defineConfig({
  test: {
    maxWorkers: '100%',
    projects: [
      { test: { ...shared, name: 'unit', include: ['test/unit/*.test.ts'], testTimeout: 60_000, hookTimeout: 60_000 } },
      {
        test: {
          ...shared,
          name: 'peers',
          include: ['test/peers/*.test.ts'],
          globalSetup: ['test/peers/install.ts'],
          testTimeout: 600_000,
          hookTimeout: 600_000,
          // The peers' threads spin, so runs side by side must have one each.
          env: { LLAMA_ARG_THREADS: '1', OMP_NUM_THREADS: '1' },
        },
      },
    ],
  },
});
