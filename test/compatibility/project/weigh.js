// Fails on the load of FAIL_AT_KG, which leaves a dead letter that can be retried.
import { defineService } from 'contraflow';
import { map } from 'rxjs';

function weigh({ kg }) {
  if (kg === Number(process.env.FAIL_AT_KG)) throw new Error('the scales are stuck');
  return { kg };
}

export default defineService({ pipeline: (loads$) => loads$.pipe(map(weigh)) });
