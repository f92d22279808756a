// The entry point of the thread that reads a large config for a reload. An error that it throws reaches the gateway.
import { parentPort, workerData } from 'node:worker_threads'
import { readForReload } from './reload.js'

parentPort?.postMessage(readForReload(workerData))
