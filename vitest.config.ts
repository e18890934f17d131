import { defineConfig } from 'vitest/config';

const shared = { setupFiles: ['test/support/setup.ts'] };

export default defineConfig({
  test: {
    projects: [
      { test: { ...shared, name: 'unit', include: ['test/unit/*.test.ts'], testTimeout: 60_000, hookTimeout: 60_000 } },
      {
        test: {
          ...shared,
          name: 'peers',
          include: ['test/peers/*.test.ts'],
          globalSetup: ['test/peers/install.ts'],
          testTimeout: 300_000,
          hookTimeout: 300_000,
          // llama.cpp's threads spin, so two of its runs at once crawl.
          fileParallelism: false,
        },
      },
    ],
  },
});
