// The same posterior as importance.py's, with nothing integrated out. Symbols: see kinetics.py.
functions {
  // The blood and the bath, t hours after a session begins at x0. Vd is 0 in a single pass.
  array[] real levels(data real t, data real duration, data real vb, data real vd, data real cd,
                      real x0, real cs, real ks, real kb) {
    real treated = fmin(t, duration);
    real x;
    real y = 0;
    if (vd == 0) {
      real steady = (ks * cs + kb * cd) / (ks + kb);
      x = steady + (x0 - steady) * exp(-(ks + kb) * (treated / vb));
    } else {
      real b = kb / vb;
      real c = kb / vd;
      real h = (ks / vb + b - c) / 2;
      real d = sqrt(square(h) + b * c);
      real slow = exp((d - h - c) * treated);
      real s = -slow * expm1(-2 * treated * d) / (2 * d);
      x = cs + (slow - (d + h) * s) * (x0 - cs) - b * s * cs;
      y = cs + c * s * (x0 - cs) - (slow - (d - h) * s) * cs;
    }
    if (t > duration) {
      x = cs + (x - cs) * exp(-ks * ((t - duration) / vb));
    }
    return {x, y};
  }
}
data {
  int<lower=1> timelines;
  vector<lower=0>[timelines] first;  // each one's first blood sample

  int<lower=1> sessions;
  array[sessions] int<lower=1, upper=timelines> timeline;
  vector[sessions] begins, duration, vb, vd, cd;

  int<lower=1> samples;  // all the other measurements
  array[samples] int<lower=1, upper=sessions> session;
  array[samples] int<lower=1, upper=2> site;  // blood or bath
  vector<lower=0>[samples] time, level;

  real<lower=0> cs_sd, ks_mean, ks_sd, kb_mean, kb_sd, noise_shape, noise_scale;
}
parameters {
  real<lower=0> cs, ks, kb, noise;
  vector<lower=0>[timelines] starts;
}
transformed parameters {
  real sigma = sqrt(noise);
}
model {
  vector[sessions] x0;
  vector[samples] expected;
  array[2] real both;
  for (s in 1 : sessions) {
    if (s > 1 && timeline[s] == timeline[s - 1]) {
      int e = s - 1;
      x0[s] = levels(begins[s] - begins[e], duration[e], vb[e], vd[e], cd[e], x0[e], cs, ks, kb)[1];
    } else {
      x0[s] = starts[timeline[s]];
    }
  }
  for (i in 1 : samples) {
    int s = session[i];
    if (i == 1 || s != session[i - 1] || time[i] != time[i - 1]) {
      both = levels(time[i], duration[s], vb[s], vd[s], cd[s], x0[s], cs, ks, kb);
    }
    expected[i] = both[site[i]];
  }
  cs ~ normal(mean(first), cs_sd);
  ks ~ normal(ks_mean, ks_sd);
  kb ~ normal(kb_mean, kb_sd);
  noise ~ inv_gamma(noise_shape, noise_scale);
  starts ~ normal(first, sigma);
  level ~ normal(expected, sigma);
  // Both of those normal distributions are cut at 0.
  target += -normal_lcdf(first | 0, sigma) - normal_lcdf(expected | 0, sigma);
}
