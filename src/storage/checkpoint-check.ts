/** The entry point of the process that reads a checkpoint through. If it finds a fault, it prints it as JSON. */
import { CheckpointDatabase, databaseFailure } from './checkpoint-database.js';

async function check(path: string): Promise<void> {
  try {
    const database = new CheckpointDatabase(path);
    database.verify();
    await database.close();
  } catch (error) {
    const { code, problems } = databaseFailure(path, error);
    process.stdout.write(JSON.stringify({ code, problems }));
  }
}

void check(process.argv[2]);
