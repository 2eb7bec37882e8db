rules: model.psl
options:
  runtime.learn: true
  runtime.inference: true
  admmreasoner.epsilonabs: 1.0e-8
  admmreasoner.epsilonrel: 1.0e-7
predicates:
  Friends/2:
    observations: [friends.txt]
  Stress:
    types: [UniqueStringID]
    observations:
      all: [stress.txt]
  Smokes/1:
    observations: [smokes_seen.txt]
    targets: [smokes_asked.txt]
    truth: [smokes_true.txt]
    evaluations:
      - evaluator: ContinuousEvaluator
        primary: true
      - evaluator: DiscreteEvaluator
        options: {discreteevaluator.threshold: 0.4}
