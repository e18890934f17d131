// The CPU device's primitives. Every thread runs them on one shared memory, so they keep no state of their own.
export * from './product';
export * from './rows';
