"""Find the imports that would fail, from sources that are never run.

This is a partial model of Python's importer. It reports an import only when it is sure that the
import fails, since a false error is worse than a miss. `import app` takes this path:

1. import_check.py chooses what to import, and turns each error into a finding.
2. importer.py plays sys.modules, and finder.py says which file of which package is `app`.
3. outline.py reduces that file to cached steps: its imports, bindings, `if`s and `try`s.
   lookahead.py has other processes do that for the files that will come next.
4. walker.py follows the steps. Each import among them goes back to 2.
5. evaluator.py works out a guard, such as `if is_torch_available():`. It takes the module's
   variables from namespaces.py, and facts about the machine from target_answers.py.
6. missing_names.py decides whether `from lib import name` is sure to fail.

On purpose, it does not:

- follow either branch of a guard that it cannot work out;
- enter functions, other than those that a guard calls and those of the user's own code;
- check signatures, types, the attributes of objects, or names within one package;
- model `exec`, import hooks or edits of sys.modules. dynamic_features.py only notices them, and
  the module may then have any name.

benchmarks/real_imports.py compares the model with real imports.
"""
